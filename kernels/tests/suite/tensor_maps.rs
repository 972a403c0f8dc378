//! Tile copies through tensor maps.

use gpu_sync::{Blocks, Error, Promotion, Swizzle, TensorMap, Tiling};
use gpu_sync_sim::Profile;

use crate::legacy::{Tiles, legacy_hopper};
use crate::rig::{Rig, Test, assert_says};

/// As in `legacy_hopper.cu`.
const TILE: [u32; 2] = [16, 4];

#[test]
fn a_map_keeps_its_buffer_alone_or_in_a_struct() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let kernels = legacy_hopper::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let tiling = Tiling::new([64, 8], TILE).swizzle(Swizzle::Bytes64);
    let grid = Blocks::new([4, 2]).threads(1);
    let values = Vec::from_iter((0..512).map(|index| index as f32));
    let mut output = stream.zeroed(512)?;
    let from = TensorMap::new(&other.upload(&values)?, &tiling.promotion(Promotion::Bytes128))?;
    let into = TensorMap::new(&mut output, &tiling)?;
    other.synchronize()?;
    let _scribbled = other.upload(&[f32::NAN; 512])?;

    kernels.add_tiles.plan(stream, grid)?.launch(0.5, &from, &into)?;
    assert_eq!(other.download(&output)?, Vec::from_iter(values.iter().map(|value| value + 0.5)));
    kernels.add_tiles_of.plan(stream, grid)?.launch(Tiles {
        from: &from,
        into: &into,
        addend: 2.0,
    })?;
    assert_eq!(other.download(&output)?, Vec::from_iter(values.iter().map(|value| value + 2.0)));
    Ok(())
}

#[test]
fn strides_steps_and_padding_reach_the_hardware() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let stream = &rig.stream;
    let add_tiles = legacy_hopper::load(rig.gpu)?.add_tiles;
    let input = stream.upload(&Vec::from_iter((0..160).map(|index| index as f32)))?;
    let mut output = stream.zeroed(64)?;
    let every_other_row =
        Tiling::new([15, 8], [16, 8]).strides([1, 20]).steps([1, 2]).pad_with_nan();
    let from = TensorMap::new(&input, &every_other_row)?;
    let into = TensorMap::new(&mut output, &Tiling::new([16, 4], TILE))?;
    add_tiles.plan(stream, Blocks::new(1).threads(1))?.launch(0.0, &from, &into)?;
    for (index, value) in stream.download(&output)?.into_iter().enumerate() {
        let expected = (index % 16 < 15).then_some((index / 16 * 40 + index % 16) as f32);
        assert_eq!((!value.is_nan()).then_some(value), expected, "at {index}");
    }
    Ok(())
}

#[test]
fn a_tensor_beyond_its_buffer_or_a_device_with_no_tile_copies_is_refused() -> Test {
    let rig = Rig::simulated(Profile::turing())?;
    let buffer = rig.stream.zeroed::<f32>(128)?;
    let tiling = Tiling::new([16, 8], TILE);
    assert_says(
        TensorMap::new(buffer.slice(4..)?, &tiling),
        "it spans 128 elements, but its target has 124",
    );
    let mut ragged = rig.stream.zeroed::<u8>(466)?;
    let row = Tiling::new([466], [256]);
    assert_says(TensorMap::new(&mut ragged, &row), "it spans 466 elements, but its target has 464");
    assert_fails!(TensorMap::new(&ragged, &row), Error::Unsupported { .. });
    assert_fails!(
        TensorMap::new(&buffer, &tiling),
        Error::Unsupported { feature: "a tensor map", .. }
    );
    Ok(())
}
