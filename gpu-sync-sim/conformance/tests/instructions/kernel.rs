//! Writes a kernel that runs many forms, with a thread for each case.

use std::fmt;

use gpu_sync::{Blocks, Gpu, Module};

use crate::inputs::{CASES, Kind};

gpu_sync::kernels! {
    // SAFETY: each thread touches only its own words of the arrays, and its warp's shared memory.
    unsafe extern mod generated {
        /// # Safety
        ///
        /// The arrays are as long as `run` makes them.
        #[foreign]
        unsafe fn run_forms(inputs: *const u64, results: *mut u64, scratch: *mut u64);
    }
}

const THREADS: usize = 128;
const FORMS_PER_KERNEL: usize = 64;

/// An instruction with its modifiers, or a few lines that compute `$d` from `$a`, `$b`, `$c` and
/// `$e`.
///
/// Those may use `%t0` to `%t7` of 32 bits, `%w0` to `%w3` of 64, `%h0` and `%h1` of 16, and `%p0`
/// and `%p1`. `%global` and `%shared` point to 16 bytes for each thread.
pub(crate) struct Form {
    pub(crate) text: String,
    pub(crate) result: Kind,
    pub(crate) sources: Vec<Kind>,
}

impl Form {
    /// For an approximate form: the relative error that it may have, and the magnitude below which
    /// the error is absolute.
    pub(crate) fn tolerance(&self) -> Option<(f64, f64)> {
        let has = |word| self.text.contains(word);
        let floor = if has("sin") || has("cos") || has("lg2") {
            1.0
        } else if has("f16") && !has("bf16") {
            1e-4
        } else {
            1e-37
        };
        let relative = if has("bf16") {
            2e-2
        } else if has("f16") || has("tanh") {
            2e-3
        } else {
            4e-6
        };
        (has(".approx") || has(".full")).then_some((relative, floor))
    }

    fn code(&self, kinds: &[Kind], index: usize) -> String {
        let register = |kind: Kind, number: usize| match kind.bits() {
            1 => format!("%q{number}"),
            bits => format!("%x{}_{number}", bits.max(16)),
        };
        let mut code = String::new();
        let names = ["$a", "$b", "$c", "$e"];
        let mut text = match self.text.contains('$') {
            true => self.text.clone(),
            false => format!("{} $d, {};", self.text, names[..self.sources.len()].join(", ")),
        };
        for (operand, &kind) in self.sources.iter().enumerate() {
            let offset =
                (kinds.iter().position(|&known| known == kind).unwrap() * 4 + operand) * CASES * 8;
            let name = register(kind, operand);
            // Volatile, so that the compiler shares no work between forms.
            code += &match kind.bits() {
                1 => format!(
                    "ld.volatile.global.b32 %t0, [%inputs+{offset}]; setp.ne.b32 {name}, %t0, 0;\n"
                ),
                bits => {
                    format!("ld.volatile.global.b{} {name}, [%inputs+{offset}];\n", bits.max(16))
                }
            };
            text = text.replace(names[operand], &name);
        }
        let result = register(self.result, 4);
        let offset = index * CASES * 8;
        let store = match self.result.bits() {
            1 => format!("selp.b32 %t0, 1, 0, {result}; st.global.b32 [%results+{offset}], %t0;"),
            bits => format!("st.global.b{} [%results+{offset}], {result};", bits.max(16)),
        };
        format!("{code}{{ {} }}\n{store}\n", text.replace("$d", &result))
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(crate) fn ptx(forms: &[Form], kinds: &[Kind]) -> String {
    let body: String =
        forms.iter().enumerate().map(|(index, form)| form.code(kinds, index)).collect();
    format!(
        ".version 8.4 .target sm_90 .address_size 64
        .visible .entry run_forms(.param .u64 inputs, .param .u64 results, .param .u64 scratch) {{
          .reg .b16 %x16_<5>, %h<2>; .reg .b32 %x32_<5>, %t<8>, %shared; .reg .pred %q<5>, %p<2>;
          .reg .b64 %x64_<5>, %w<4>, %inputs, %results, %global;
          .shared .align 128 .b8 scratch_in_block[{}];
          mov.u32 %t0, %tid.x; mov.u32 %t1, %ctaid.x; mov.u32 %shared, scratch_in_block;
          mad.lo.u32 %shared, %t0, 16, %shared; mad.lo.u32 %t0, %t1, {THREADS}, %t0;
          ld.param.u64 %inputs, [inputs]; mad.wide.u32 %inputs, %t0, 8, %inputs;
          ld.param.u64 %results, [results]; mad.wide.u32 %results, %t0, 8, %results;
          ld.param.u64 %global, [scratch]; mad.wide.u32 %global, %t0, 16, %global;
          {body}
          ret;
        }}",
        THREADS * 16
    )
}

/// The result of each case of each form.
pub(crate) fn run(gpu: Gpu, forms: &[Form]) -> Vec<Vec<u64>> {
    forms.chunks(FORMS_PER_KERNEL).flat_map(|forms| run_kernel(gpu, forms).unwrap()).collect()
}

#[allow(unsafe_code)]
fn run_kernel(gpu: Gpu, forms: &[Form]) -> gpu_sync::Result<Vec<Vec<u64>>> {
    let mut kinds = Vec::from_iter(forms.iter().flat_map(|form| &form.sources).copied());
    kinds.sort_by_key(|kind| kind.0);
    kinds.dedup();
    let column = |index: usize| kinds[index / CASES / 4].input(index / CASES % 4, index % CASES);
    let stream = gpu.stream()?;
    let inputs = stream.upload(&Vec::from_iter((0..kinds.len() * 4 * CASES).map(column)))?;
    let mut results = stream.zeroed(forms.len() * CASES)?;
    let mut scratch = stream.zeroed(2 * CASES)?;
    let text = ptx(forms, &kinds);
    // SAFETY: the text is PTX with the declared kernel, and the arrays have the lengths that it
    // uses.
    unsafe {
        let kernels = generated::from_module(&Module::from_bytes(gpu, "forms", text.as_bytes())?)?;
        let config = Blocks::new((CASES / THREADS) as u32).threads(THREADS as u32);
        kernels.run_forms.plan(&stream, config)?.launch(&inputs, &mut results, &mut scratch)?;
    }
    let results = stream.download(&results)?;
    let of_form = |(form, results): (&Form, &[u64])| {
        results.iter().map(|&bits| form.result.normalised(bits)).collect()
    };
    Ok(forms.iter().zip(results.chunks(CASES)).map(of_form).collect())
}
