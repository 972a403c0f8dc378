//! The driver's function table, as `cuGetProcAddress` returns it.
//!
//! To add a function, write its body in the folder of its topic and give it a row in the table
//! below. The row is checked against the binding's type, and converts raw arguments to safe ones.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use gpu_sync_sys::driver::*;

use super::call::Call;
use super::call::argument::{FromRaw, Out, Signature};
use super::contexts::{context, green, properties, resource};
use super::errors;
use super::graphs::{executable, graph, instantiate, node, user_object};
use super::kernels::{function, launch, module};
use super::memory::{allocation, peer, pool, tensor_map, transfer};
use super::streams::{capture, event, mem_op, stream};

/// Defines the `extern "C"` entry points. Each row has a function's name, its `PFN_*` type, and its
/// body, with one letter for each parameter.
macro_rules! entry_points {
    ($($name:ident: $type:ident => $body:path [$($parameter:ident),*];)*) => {
        /// The address of the function called `name`, and the name of its `PFN_*` type.
        fn look_up(name: &str) -> Option<(*mut c_void, &'static str)> {
            $(
                #[allow(non_snake_case)]
                unsafe extern "C" fn $name(
                    $($parameter: <$type as Signature>::$parameter),*
                ) -> CUresult {
                    let call = Call::new(stringify!($name));
                    // SAFETY: CUDA documents that each pointer is null or valid for the call, with
                    // the length and type that the other arguments state. The conversions and the
                    // unsafe bodies require nothing more.
                    let result = unsafe { $body(call, $(FromRaw::from_raw($parameter)),*) };
                    result.err().unwrap_or(CUresult::CUDA_SUCCESS)
                }
                const _: $type = Some($name);
                if name == stringify!($name) {
                    return Some(($name as *mut c_void, stringify!($type)));
                }
            )*
            None
        }
    };
}

entry_points! {
    cuInit: PFN_cuInit_v2000 => properties::init[A];
    cuDriverGetVersion: PFN_cuDriverGetVersion_v2020 => properties::driver_version[A];
    cuDeviceGetCount: PFN_cuDeviceGetCount_v2000 => properties::device_count[A];
    cuDeviceGet: PFN_cuDeviceGet_v2000 => properties::device[A, B];
    cuDeviceGetName: PFN_cuDeviceGetName_v2000 => properties::name[A, B, C];
    cuDeviceTotalMem: PFN_cuDeviceTotalMem_v3020 => properties::total_memory[A, B];
    cuDeviceGetAttribute: PFN_cuDeviceGetAttribute_v2000 => properties::attribute[A, B, C];

    cuGetErrorString: PFN_cuGetErrorString_v6000 => errors::description[A, B];

    cuDevicePrimaryCtxRetain: PFN_cuDevicePrimaryCtxRetain_v7000 => context::retain[A, B];
    cuDevicePrimaryCtxRelease: PFN_cuDevicePrimaryCtxRelease_v11000 => context::release[A];
    cuCtxGetDevice: PFN_cuCtxGetDevice_v2000 => context::device[A];
    cuCtxGetCurrent: PFN_cuCtxGetCurrent_v4000 => context::current[A];
    cuCtxPushCurrent: PFN_cuCtxPushCurrent_v4000 => context::push[A];
    cuCtxPopCurrent: PFN_cuCtxPopCurrent_v4000 => context::pop[A];
    cuCtxGetLimit: PFN_cuCtxGetLimit_v3010 => context::limit[A, B];
    cuCtxSetLimit: PFN_cuCtxSetLimit_v3010 => context::set_limit[A, B];

    cuDeviceGetDevResource: PFN_cuDeviceGetDevResource_v12040 => resource::of_device[A, B, C];
    cuDevSmResourceSplitByCount:
        PFN_cuDevSmResourceSplitByCount_v12040 => resource::split[A, B, C, D, E, F];
    cuDevResourceGenerateDesc: PFN_cuDevResourceGenerateDesc_v12040 => resource::describe[A, B, C];

    cuGreenCtxCreate: PFN_cuGreenCtxCreate_v12040 => green::create[A, B, C, D];
    cuGreenCtxDestroy: PFN_cuGreenCtxDestroy_v12040 => green::destroy[A];
    cuCtxFromGreenCtx: PFN_cuCtxFromGreenCtx_v12040 => green::as_context[A, B];
    cuGreenCtxGetDevResource: PFN_cuGreenCtxGetDevResource_v12040 => green::resource[A, B, C];
    cuGreenCtxStreamCreate: PFN_cuGreenCtxStreamCreate_v12050 => green::create_stream[A, B, C, D];
    cuStreamGetGreenCtx: PFN_cuStreamGetGreenCtx_v12040 => green::of_stream[A, B];

    cuCtxGetStreamPriorityRange: PFN_cuCtxGetStreamPriorityRange_v5050 => stream::priorities[A, B];
    cuStreamCreateWithPriority: PFN_cuStreamCreateWithPriority_v5050 => stream::create[A, B, C];
    cuStreamDestroy: PFN_cuStreamDestroy_v4000 => stream::destroy[A];
    cuStreamGetPriority: PFN_cuStreamGetPriority_v5050 => stream::priority[A, B];
    cuStreamGetCtx: PFN_cuStreamGetCtx_v9020 => stream::context[A, B];
    cuStreamQuery: PFN_cuStreamQuery_v2000 => stream::query[A];
    cuStreamSynchronize: PFN_cuStreamSynchronize_v2000 => stream::synchronize[A];

    cuEventCreate: PFN_cuEventCreate_v2000 => event::create[A, B];
    cuEventDestroy: PFN_cuEventDestroy_v4000 => event::destroy[A];
    cuEventRecord: PFN_cuEventRecord_v2000 => event::record[A, B];
    cuEventQuery: PFN_cuEventQuery_v2000 => event::query[A];
    cuEventSynchronize: PFN_cuEventSynchronize_v2000 => event::synchronize[A];
    cuEventElapsedTime: PFN_cuEventElapsedTime_v2000 => event::elapsed[A, B, C];
    cuStreamWaitEvent: PFN_cuStreamWaitEvent_v3020 => event::wait_in_stream[A, B, C];

    cuStreamWriteValue64: PFN_cuStreamWriteValue64_v11070 => mem_op::write[A, B, C, D];
    cuStreamWaitValue64: PFN_cuStreamWaitValue64_v11070 => mem_op::wait[A, B, C, D];
    cuStreamBatchMemOp: PFN_cuStreamBatchMemOp_v11070 => mem_op::batch[A, B, C, D];

    cuMemAlloc: PFN_cuMemAlloc_v3020 => allocation::allocate_unpooled[A, B];
    cuMemFree: PFN_cuMemFree_v3020 => allocation::free_unpooled[A];
    cuMemHostAlloc: PFN_cuMemHostAlloc_v2020 => allocation::allocate_pinned[A, B, C];
    cuMemFreeHost: PFN_cuMemFreeHost_v2000 => allocation::free_pinned[A];
    cuPointerGetAttribute: PFN_cuPointerGetAttribute_v4000 => allocation::attribute[A, B, C];
    cuMemPoolCreate: PFN_cuMemPoolCreate_v11020 => pool::create[A, B];
    cuMemPoolDestroy: PFN_cuMemPoolDestroy_v11020 => pool::destroy[A];
    cuMemPoolGetAttribute: PFN_cuMemPoolGetAttribute_v11020 => pool::attribute[A, B, C];
    cuMemPoolSetAttribute: PFN_cuMemPoolSetAttribute_v11020 => pool::set_attribute[A, B, C];
    cuMemPoolTrimTo: PFN_cuMemPoolTrimTo_v11020 => pool::trim[A, B];
    cuMemAllocFromPoolAsync: PFN_cuMemAllocFromPoolAsync_v11020 => pool::allocate[A, B, C, D];
    cuMemFreeAsync: PFN_cuMemFreeAsync_v11020 => pool::free[A, B];
    cuMemcpyAsync: PFN_cuMemcpyAsync_v4000 => transfer::copy[A, B, C, D];
    cuMemsetD8Async: PFN_cuMemsetD8Async_v3020 => transfer::fill::<u8>[A, B, C, D];
    cuMemsetD16Async: PFN_cuMemsetD16Async_v3020 => transfer::fill::<u16>[A, B, C, D];
    cuMemsetD32Async: PFN_cuMemsetD32Async_v3020 => transfer::fill::<u32>[A, B, C, D];
    cuTensorMapEncodeTiled:
        PFN_cuTensorMapEncodeTiled_v12000 => tensor_map::encode_tiled[A, B, C, D, E, F, G, H, I, J, K, L];

    cuDeviceCanAccessPeer: PFN_cuDeviceCanAccessPeer_v4000 => peer::can_access[A, B, C];
    cuCtxEnablePeerAccess: PFN_cuCtxEnablePeerAccess_v4000 => peer::enable[A, B];
    cuMemPoolGetAccess: PFN_cuMemPoolGetAccess_v11020 => peer::pool_access[A, B, C];
    cuMemPoolSetAccess: PFN_cuMemPoolSetAccess_v11020 => peer::set_pool_access[A, B, C];

    cuModuleLoadData: PFN_cuModuleLoadData_v2000 => module::load[A, B];
    cuModuleLoadDataEx: PFN_cuModuleLoadDataEx_v2010 => module::load_with_options[A, B, C, D, E];
    cuModuleUnload: PFN_cuModuleUnload_v2000 => module::unload[A];
    cuModuleGetFunction: PFN_cuModuleGetFunction_v2000 => module::function[A, B, C];
    cuModuleGetFunctionCount: PFN_cuModuleGetFunctionCount_v12040 => module::function_count[A, B];
    cuModuleEnumerateFunctions: PFN_cuModuleEnumerateFunctions_v12040 => module::functions[A, B, C];
    cuModuleGetGlobal: PFN_cuModuleGetGlobal_v3020 => module::variable[A, B, C, D];

    cuFuncLoad: PFN_cuFuncLoad_v12040 => function::load[A];
    cuFuncGetName: PFN_cuFuncGetName_v12030 => function::name[A, B];
    cuFuncGetModule: PFN_cuFuncGetModule_v11000 => function::module[A, B];
    cuFuncGetParamInfo: PFN_cuFuncGetParamInfo_v12040 => function::parameter[A, B, C, D];
    cuFuncGetAttribute: PFN_cuFuncGetAttribute_v2020 => function::attribute[A, B, C];
    cuFuncSetAttribute: PFN_cuFuncSetAttribute_v9000 => function::set_attribute[A, B, C];
    cuOccupancyMaxActiveBlocksPerMultiprocessor:
        PFN_cuOccupancyMaxActiveBlocksPerMultiprocessor_v6050 => function::blocks_per_sm[A, B, C, D];
    cuOccupancyMaxActiveClusters:
        PFN_cuOccupancyMaxActiveClusters_v11070 => function::clusters[A, B, C];

    cuLaunchKernelEx: PFN_cuLaunchKernelEx_v11060 => launch::launch[A, B, C, D];

    cuStreamBeginCapture: PFN_cuStreamBeginCapture_v10010 => capture::begin[A, B];
    cuStreamBeginCaptureToGraph:
        PFN_cuStreamBeginCaptureToGraph_v12030 => capture::begin_into[A, B, C, D, E, F];
    cuStreamEndCapture: PFN_cuStreamEndCapture_v10000 => capture::end[A, B];
    cuStreamGetCaptureInfo: PFN_cuStreamGetCaptureInfo_v12030 => capture::info[A, B, C, D, E, F, G];
    cuStreamIsCapturing: PFN_cuStreamIsCapturing_v10000 => capture::is_capturing[A, B];
    cuStreamUpdateCaptureDependencies:
        PFN_cuStreamUpdateCaptureDependencies_v11030 => capture::update_dependencies[A, B, C, D];
    cuThreadExchangeStreamCaptureMode:
        PFN_cuThreadExchangeStreamCaptureMode_v10010 => capture::exchange_mode[A];

    cuGraphCreate: PFN_cuGraphCreate_v10000 => graph::create[A, B];
    cuGraphDestroy: PFN_cuGraphDestroy_v10000 => graph::destroy[A];
    cuGraphGetNodes: PFN_cuGraphGetNodes_v10000 => graph::nodes[A, B, C];
    cuGraphGetRootNodes: PFN_cuGraphGetRootNodes_v10000 => graph::roots[A, B, C];
    cuGraphKernelNodeGetAttribute:
        PFN_cuGraphKernelNodeGetAttribute_v11000 => graph::node_attribute[A, B, C];

    cuGraphKernelNodeSetAttribute:
        PFN_cuGraphKernelNodeSetAttribute_v11000 => node::set_attribute[A, B, C];
    cuGraphAddNode: PFN_cuGraphAddNode_v12030 => node::add[A, B, C, D, E, F];
    cuGraphConditionalHandleCreate:
        PFN_cuGraphConditionalHandleCreate_v12030 => node::create_condition[A, B, C, D, E];

    cuUserObjectCreate: PFN_cuUserObjectCreate_v11030 => user_object::create[A, B, C, D, E];
    cuUserObjectRelease: PFN_cuUserObjectRelease_v11030 => user_object::release[A, B];
    cuGraphRetainUserObject:
        PFN_cuGraphRetainUserObject_v11030 => user_object::retain_in_graph[A, B, C, D];

    cuGraphInstantiateWithFlags:
        PFN_cuGraphInstantiateWithFlags_v11040 => instantiate::instantiate[A, B, C];
    cuGraphExecKernelNodeSetParams:
        PFN_cuGraphExecKernelNodeSetParams_v12000 => executable::set_parameters[A, B, C];
    cuGraphUpload: PFN_cuGraphUpload_v11010 => executable::upload[A, B];
    cuGraphLaunch: PFN_cuGraphLaunch_v10000 => executable::launch[A, B];
    cuGraphExecDestroy: PFN_cuGraphExecDestroy_v10000 => executable::destroy[A];
}

pub(crate) fn implements(function: &str) -> bool {
    look_up(function).is_some()
}

/// `cuGetProcAddress`. It finds each function only at the version of its binding.
///
/// # Safety
///
/// `symbol` is a C string. `function` and `status` are writable or null.
pub(crate) unsafe extern "C" fn get_proc_address(
    symbol: *const c_char,
    function: *mut *mut c_void,
    version: c_int,
    _flags: u64,
    status: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    use CUdriverProcAddressQueryResult as Status;

    // SAFETY: `symbol` is a C string that outlasts this call.
    let symbol: Option<&CStr> = unsafe { FromRaw::from_raw(symbol) };
    // SAFETY: `function` is null or writable throughout this call.
    let function = unsafe { Out::from_raw(function) };
    // SAFETY: `status` is null or writable throughout this call.
    let status = unsafe { Out::from_raw(status) };
    let found = match symbol.and_then(|symbol| symbol.to_str().ok()) {
        Some("cuGetProcAddress") => Some(get_proc_address as *mut c_void),
        Some(name) => look_up(name)
            .filter(|(_, type_name)| type_name.ends_with(&format!("_v{version}")))
            .map(|(address, _)| address),
        None => return CUresult::CUDA_ERROR_INVALID_VALUE,
    };
    status.set_if_wanted(match found {
        Some(_) => Status::CU_GET_PROC_ADDRESS_SUCCESS,
        None => Status::CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND,
    });
    function.set(found.unwrap_or(ptr::null_mut())).err().unwrap_or(CUresult::CUDA_SUCCESS)
}
