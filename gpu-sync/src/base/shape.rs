//! The extent of a grid, a block or a cluster.

use std::fmt;

/// An extent in one to three dimensions: `256`, `[16, 16]` or `[8, 8, 4]`.
///
/// ```
/// let tile = gpu_sync::Shape::from([16, 8]);
/// assert_eq!(tile.extents(), [16, 8, 1]);
/// assert_eq!(tile.count(), 128);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "dim3")]
pub struct Shape([u32; 3]);

impl Shape {
    /// The extents along x, y and z.
    pub const fn extents(self) -> [u32; 3] {
        self.0
    }

    /// The product of the extents. It saturates at `u64::MAX`.
    pub const fn count(self) -> u64 {
        let [x, y, z] = self.0;
        (x as u64 * y as u64).saturating_mul(z as u64)
    }
}

impl From<u32> for Shape {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<[u32; 2]> for Shape {
    fn from([x, y]: [u32; 2]) -> Self {
        Self([x, y, 1])
    }
}

impl From<[u32; 3]> for Shape {
    fn from(extents: [u32; 3]) -> Self {
        Self(extents)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [x, 1, 1] => write!(f, "{x}"),
            [x, y, 1] => write!(f, "{x}×{y}"),
            [x, y, z] => write!(f, "{x}×{y}×{z}"),
        }
    }
}
