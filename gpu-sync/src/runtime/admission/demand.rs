//! What work takes of the device's queues while a waiter keeps it from starting.

/// Which way a copy crosses the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    FromHost,
    ToHost,
}

impl Direction {
    const BOTH: [Self; 2] = [Self::FromHost, Self::ToHost];

    /// The direction of a copy whose source and target are on the host if they are `Some`.
    pub(crate) fn between<T>(source: Option<T>, target: Option<T>) -> Option<Self> {
        source.map(|_| Self::FromHost).or(target.map(|_| Self::ToHost))
    }
}

/// A number of each kind of hardware queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Queues {
    pub(crate) compute: usize,
    /// By [`Direction`].
    pub(crate) copy: [usize; 2],
}

impl Queues {
    pub(crate) const ONE: Self = Self { compute: 1, copy: [0; 2] };

    /// The queues of one stream's copy, which crosses the bus if it has a direction.
    pub(crate) fn of_copy(direction: Option<Direction>) -> Self {
        Self { copy: Direction::BOTH.map(|each| usize::from(direction == Some(each))), ..Self::ONE }
    }

    pub(crate) fn compute(compute: usize) -> Self {
        Self { compute, ..Self::default() }
    }

    /// The larger number of each kind. One stream's pieces of work share their queues.
    pub(crate) fn max(self, other: Self) -> Self {
        self.combine(other, usize::max)
    }

    pub(super) fn sum(self, other: Self) -> Self {
        self.combine(other, usize::saturating_add)
    }

    fn combine(self, other: Self, combine: fn(usize, usize) -> usize) -> Self {
        Self {
            compute: combine(self.compute, other.compute),
            copy: [0, 1].map(|direction| combine(self.copy[direction], other.copy[direction])),
        }
    }
}

/// What work takes while it is behind a waiter. The default is a launch's: one hardware queue, and
/// one entry in its stream's launch queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    /// Any work takes one compute queue, whatever this says.
    pub(crate) queues: Queues,
    /// The entries in the launch queue, beyond the first.
    pub(crate) operations: u64,
}

impl Demand {
    /// The demand of copies in one stream, each with its direction if it crosses the bus.
    pub(crate) fn of_copies(copies: impl Iterator<Item = Option<Direction>>) -> Self {
        (0..).zip(copies).fold(Self::default(), |demand, (earlier, direction)| {
            // Any work takes a compute queue, so a copy within the device is the default.
            let queues = Queues { compute: 0, ..Queues::of_copy(direction) };
            Self { queues: demand.queues.max(queues), operations: earlier }
        })
    }
}
