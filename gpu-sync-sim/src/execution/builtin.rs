//! The functions that the driver and the device runtime supply to kernels.

use gpu_sync_sys::driver::CUresult;

use super::call::{Value, number_in};
use super::executor::{Executor, Step};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::operation::{Builtin, Call};

impl Executor<'_> {
    pub(super) fn call_builtin(
        &mut self,
        builtin: Builtin,
        call: &Call,
        lanes: Lanes,
    ) -> Result<Step, Fault> {
        for lane in lanes::each(lanes) {
            let arguments = self.warp.read_slots(lane, &call.arguments);
            let result = self.builtin(builtin, lane, &arguments)?;
            self.warp.write_slots(lane, &call.results, &[Value::from_slice(&result.to_le_bytes())]);
        }
        // The parent waits for the next time slice, so that its child can overtake it.
        Ok(if builtin == Builtin::LaunchChild {
            self.sleep(self.pc + 1, lanes)
        } else {
            Step::Next
        })
    }

    fn builtin(
        &mut self,
        builtin: Builtin,
        lane: usize,
        arguments: &[Value],
    ) -> Result<u64, Fault> {
        let argument = |index: usize| arguments.get(index).map_or(&[][..], |value| value);
        let number = |index| number_in(argument(index));
        let fail = |executor: &Self, fault| Err(executor.blame(1 << lane, fault));
        match builtin {
            Builtin::Printf => self.printf(lane, number(0), number(1)),
            Builtin::AssertFail => {
                let [condition, file] =
                    [self.read_string(lane, number(0))?, self.read_string(lane, number(1))?];
                let [condition, file] = [condition.to_string_lossy(), file.to_string_lossy()];
                let message =
                    format!("failed the assertion `{condition}` at {file}:{}", number(2) as u32);
                fail(self, Fault::new(CUresult::CUDA_ERROR_ASSERT, message))
            }
            Builtin::Malloc => {
                Ok(self.machine.heap.allocate(number(0) as usize, self.machine.device).unwrap_or(0))
            }
            Builtin::Free if number(0) == 0 || self.machine.heap.free(number(0)).is_some() => Ok(0),
            Builtin::Free => fail(
                self,
                Fault::illegal_address(format!(
                    "freed {:#x}, which `malloc` has not returned, or which is freed",
                    number(0)
                )),
            ),
            Builtin::SetCondition => match &self.grid.conditions {
                Some(values) if values.set(number(0), number(1) as u32) => Ok(0),
                _ => fail(
                    self,
                    Fault::illegal_address(format!(
                        "set the condition {:#x} outside its graph",
                        number(0)
                    )),
                ),
            },
            Builtin::GetParameterBuffer => {
                let size = |index| {
                    [0, 4, 8].map(|start| {
                        number_in(argument(index).get(start..start + 4).unwrap_or_default()) as u32
                    })
                };
                self.prepare_child(lane, number(0), [size(1), size(2)], number(3) as u32)
            }
            Builtin::LaunchChild => self.launch_child(lane, number(0), number(1)),
            Builtin::GetLastError | Builtin::PeekAtLastError => {
                let Some(errors) = &mut self.warp.runtime_errors else { return Ok(0) };
                let kept = if builtin == Builtin::GetLastError { 0 } else { errors[lane] };
                Ok(std::mem::replace(&mut errors[lane], kept).into())
            }
            Builtin::CreateStream => {
                let segment = self.segment(lane, number(0), 8, 8)?;
                self.check_writable(&segment, 1 << lane)?;
                segment.write(lane, number(0), 8, self.machine.children.new_stream().into());
                Ok(0)
            }
            Builtin::DestroyStream => Ok(0),
        }
    }
}
