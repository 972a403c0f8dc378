//! Which of the GPUs that nvcc knows get code of their own. Each is a compute capability without
//! its dot.

/// Turing.
const OLDEST: u16 = 75;

/// Tegra chips, such as Jetson Orin (8.7) and Thor (10.1, renamed 11.0 in CUDA 13). They run only
/// their own machine code, and no other GPU runs theirs.
pub(crate) const TEGRA: [u16; 4] = [87, 88, 101, 110];

/// The A100. Code for it sums on the `f64` tensor cores, which are slow on later 8.x GPUs.
const DATA_CENTRE_AMPERE: u16 = 80;

/// Those of `known` that gpu-sync supports, in order.
pub(crate) fn supported(mut known: Vec<u16>) -> Vec<u16> {
    known.retain(|&gpu| gpu >= OLDEST);
    known.sort_unstable();
    known
}

/// The fewest of `known` whose code runs well on them all. Only Arm programs can meet a Tegra chip.
pub(crate) fn covering(known: Vec<u16>, is_arm: bool) -> Vec<u16> {
    let mut chosen = Vec::new();
    for gpu in supported(known) {
        let is_needed = if TEGRA.contains(&gpu) {
            is_arm
        } else {
            // The driver takes the nearest older code, even a Tegra's, which then fails to load.
            !chosen.last().is_some_and(|&nearest| serves(nearest, gpu))
        };
        if is_needed {
            chosen.push(gpu);
        }
    }
    chosen
}

fn serves(code: u16, later_gpu: u16) -> bool {
    code / 10 == later_gpu / 10 && code != DATA_CENTRE_AMPERE && !TEGRA.contains(&code)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUDA_12_0: [u16; 14] = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90];
    const CUDA_13_0: [u16; 12] = [75, 80, 86, 87, 88, 89, 90, 100, 110, 103, 120, 121];

    #[test]
    fn gpus_share_code_unless_it_would_be_slow() {
        assert_eq!(covering(CUDA_12_0.into(), false), [75, 80, 86, 90]);
        assert_eq!(covering(CUDA_13_0.into(), false), [75, 80, 86, 90, 100, 120]);
    }

    #[test]
    fn arm_adds_tegra_chips_and_the_gpus_that_would_pick_their_code() {
        assert_eq!(covering(CUDA_12_0.into(), true), [75, 80, 86, 87, 89, 90]);
        assert_eq!(covering(CUDA_13_0.into(), true), [75, 80, 86, 87, 88, 89, 90, 100, 110, 120]);
        assert_eq!(covering(vec![100, 101, 103], true), [100, 101, 103]);
    }

    #[test]
    fn a_later_generation_gets_code_once_nvcc_knows_it() {
        assert_eq!(covering(vec![120, 121, 130, 131], false), [120, 130]);
    }
}
