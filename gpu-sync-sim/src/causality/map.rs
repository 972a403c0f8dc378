//! A persistent map whose values can be joined: a big-endian Patricia tree.
//!
//! Clones share their nodes, and a join skips the subtrees that both sides share. So joining two
//! clocks takes time in proportion to how they differ, not to their size.

use std::sync::Arc;

/// A semilattice.
pub(crate) trait Join: Clone {
    /// The least value that holds both.
    fn join(&self, other: &Self) -> Joined<Self>;
}

/// The result of a join. It names an operand where it can, so that the caller keeps sharing that.
pub(crate) enum Joined<T> {
    Either,
    Left,
    Right,
    New(T),
}

impl<T: Clone> Joined<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Joined<U> {
        match self {
            Self::Either => Joined::Either,
            Self::Left => Joined::Left,
            Self::Right => Joined::Right,
            Self::New(value) => Joined::New(convert(value)),
        }
    }

    /// The join of two pairs. Each argument has one part of the left pair, of the right, and of the
    /// join.
    pub(super) fn both(first: (&T, &T, Self), second: (&T, &T, Self)) -> Joined<(T, T)> {
        let value = |(left, right, joined): (&T, &T, Self)| match joined {
            Self::Either | Self::Left => left.clone(),
            Self::Right => right.clone(),
            Self::New(value) => value,
        };
        match (&first.2, &second.2) {
            (Self::Either, Self::Either) => Joined::Either,
            (Self::Either | Self::Left, Self::Either | Self::Left) => Joined::Left,
            (Self::Either | Self::Right, Self::Either | Self::Right) => Joined::Right,
            _ => Joined::New((value(first), value(second))),
        }
    }

    fn swapped(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
            same => same,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Map<V>(Option<Arc<Node<V>>>);

#[derive(Debug)]
struct Node<V> {
    /// A leaf's key, or the bits above `bit` that all keys below a branch share.
    prefix: u64,
    /// The highest bit in which a branch's keys differ. It is 0 in a leaf.
    bit: u64,
    content: Content<V>,
}

#[derive(Debug)]
enum Content<V> {
    Leaf(V),
    Branch([Arc<Node<V>>; 2]),
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<V: Join> Map<V> {
    pub(crate) fn single(key: u64, value: V) -> Self {
        Self(Some(Arc::new(Node { prefix: key, bit: 0, content: Content::Leaf(value) })))
    }

    pub(crate) fn get(&self, key: u64) -> Option<&V> {
        let mut node = self.0.as_deref()?;
        loop {
            match &node.content {
                Content::Leaf(value) => return (node.prefix == key).then_some(value),
                Content::Branch(children) => node = &children[usize::from(key & node.bit != 0)],
            }
        }
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        match self.join(other) {
            Joined::Either | Joined::Left => {}
            Joined::Right => *self = other.clone(),
            Joined::New(joined) => *self = joined,
        }
    }
}

impl<V: Join> Join for Map<V> {
    fn join(&self, other: &Self) -> Joined<Self> {
        match (&self.0, &other.0) {
            (None, None) => Joined::Either,
            (Some(_), None) => Joined::Left,
            (None, Some(_)) => Joined::Right,
            (Some(left), Some(right)) => join(left, right).map(|root| Self(Some(root))),
        }
    }
}

fn join<V: Join>(left: &Arc<Node<V>>, right: &Arc<Node<V>>) -> Joined<Arc<Node<V>>> {
    if Arc::ptr_eq(left, right) {
        return Joined::Either;
    }
    if left.bit < right.bit {
        return join(right, left).swapped();
    }
    let like_left = |content| Arc::new(Node { prefix: left.prefix, bit: left.bit, content });
    let is_below = left.prefix == bits_above(right.prefix, left.bit);
    match (&left.content, &right.content) {
        (Content::Leaf(ours), Content::Leaf(theirs)) if is_below => {
            ours.join(theirs).map(|value| like_left(Content::Leaf(value)))
        }
        (Content::Branch(ours), Content::Branch(theirs)) if is_below && left.bit == right.bit => {
            let side =
                |index: usize| (&ours[index], &theirs[index], join(&ours[index], &theirs[index]));
            Joined::both(side(0), side(1)).map(|pair| like_left(Content::Branch(pair.into())))
        }
        (Content::Branch(children), _) if is_below => {
            let side = usize::from(right.prefix & left.bit != 0);
            let child = match join(&children[side], right) {
                Joined::Either | Joined::Left => return Joined::Left,
                Joined::Right => Arc::clone(right),
                Joined::New(child) => child,
            };
            let sibling = Arc::clone(&children[1 - side]);
            let children = if side == 0 { [child, sibling] } else { [sibling, child] };
            Joined::New(like_left(Content::Branch(children)))
        }
        _ => {
            let bit = 1 << (left.prefix ^ right.prefix).ilog2();
            let children = if left.prefix & bit == 0 { [left, right] } else { [right, left] };
            let content = Content::Branch(children.map(Arc::clone));
            Joined::New(Arc::new(Node { prefix: bits_above(left.prefix, bit), bit, content }))
        }
    }
}

/// The bits of `key` above `bit`, or all of them if that is 0.
fn bits_above(key: u64, bit: u64) -> u64 {
    if bit == 0 { key } else { key & !(bit | (bit - 1)) }
}
