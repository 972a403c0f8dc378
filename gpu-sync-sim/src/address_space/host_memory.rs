//! The process's own memory, standing in for a device's.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{MemoryKind, Region};

/// The regions of live mappings. They do not overlap, though the mappings may.
static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

struct Span {
    start: usize,
    end: usize,
    /// The mappings within it.
    mappings: Vec<Weak<()>>,
}

/// Lets simulated kernels use some of the process's memory, until it is dropped. See
/// [`Simulator::map`](crate::Simulator::map).
#[derive(Debug)]
#[must_use = "the memory is unmapped when this is dropped"]
pub struct Mapping(Option<Arc<()>>);

impl Mapping {
    /// Mappings that overlap share one region, so that the race checker sees them as one memory.
    pub(crate) fn new(start: usize, length: usize, device: u32) -> Self {
        if length == 0 {
            return Self(None);
        }
        let token = Arc::new(());
        let mut merged = Span {
            start,
            end: start.saturating_add(length),
            mappings: vec![Arc::downgrade(&token)],
        };
        let mut spans = SPANS.lock();
        let end = merged.end;
        if let Some(span) = spans.iter_mut().find(|span| span.start <= start && end <= span.end) {
            span.mappings.append(&mut merged.mappings);
            return Self(Some(token));
        }
        let mut replaced = Vec::new();
        for mut span in spans.extract_if(.., |span| span.start < end && start < span.end) {
            merged.start = merged.start.min(span.start);
            merged.end = merged.end.max(span.end);
            merged.mappings.append(&mut span.mappings);
            replaced.push(span.start);
        }
        // The new region comes first, since a running kernel may be using the old ones.
        let kind = MemoryKind::Mapped;
        let region = Region {
            start: merged.start,
            length: merged.end - merged.start,
            device,
            kind,
            access_scope: kind.access_scope(device),
            backing: Arc::new(()),
        };
        region.register();
        for &old in replaced.iter().filter(|&&old| old != merged.start) {
            Region::unregister(old);
        }
        super::note_removal();
        spans.push(merged);
        Self(Some(token))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut spans = SPANS.lock();
        self.0 = None;
        spans.retain_mut(|span| {
            span.mappings.retain(|mapping| mapping.strong_count() > 0);
            if span.mappings.is_empty() {
                Region::unregister(span.start);
            }
            !span.mappings.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_mappings_share_a_region_until_the_last_is_dropped() {
        let memory = [0u8; 64];
        let start = memory.as_ptr().addr();
        let extent =
            || Region::live(start + 20, 1).ok().map(|region| (region.start, region.length));
        let middle = Mapping::new(start + 16, 16, 0);
        assert_eq!(extent(), Some((start + 16, 16)));
        let front = Mapping::new(start, 24, 0);
        let inner = Mapping::new(start + 20, 4, 0);
        drop((middle, front));
        assert_eq!(extent(), Some((start, 32)));
        drop(inner);
        assert_eq!(extent(), None);
    }
}
