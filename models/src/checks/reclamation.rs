//! When memory that has been dropped is released.

use super::Plain;
use crate::device::{Current, Retired};
use crate::error::Result;
use crate::retired::RetiredQueue;
use crate::stream::{Access, AccessTracker, Stream, Work, WorkKind};
use crate::sync::Arc;
use crate::threads;

/// `Dropped` in `memory/allocation.rs`. Releasing it writes to it, as its next owner would.
#[derive(Debug)]
struct Memory {
    uses: AccessTracker,
    contents: Arc<Plain>,
}

impl Retired for Memory {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        let has_ended = self.uses.have_ended(current)?;
        if has_ended {
            self.contents.add_one();
        }
        Ok(has_ended)
    }
}

struct Buffer(Option<Memory>, Arc<RetiredQueue>);

impl Drop for Buffer {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|memory| self.1.push(Box::new(memory)));
    }
}

fn queue_use(stream: &Stream, tracker: &AccessTracker, access: Access) {
    stream.submit(Work::new(WorkKind::Launch, [(tracker, access)]), |_| Ok(())).unwrap();
}

/// Two threads each queue a read on a stream of their own, drop the buffer and collect, before
/// their kernels run. One gets the tracker's free slot, and the other goes in its overflow list.
pub fn memory_is_released_once_and_only_after_its_last_use() {
    let queue = Arc::<RetiredQueue>::default();
    let contents = Arc::<Plain>::default();
    let writer = Stream::new();
    let memory = Memory { uses: AccessTracker::default(), contents: Arc::clone(&contents) };
    queue_use(&writer, &memory.uses, Access::Write);
    writer.timeline().finish(1);
    let buffer = loom::sync::Arc::new(Buffer(Some(memory), Arc::clone(&queue)));

    let read = |buffer: loom::sync::Arc<Buffer>| {
        let stream = Stream::new();
        let queue = Arc::clone(&queue);
        let contents = Arc::clone(&contents);
        move || {
            let uses = &buffer.0.as_ref().unwrap().uses;
            queue_use(&stream, uses, Access::Read);
            drop(buffer);
            queue.collect(&Current::default(), true).unwrap();
            assert_eq!(contents.read(), 0);
            stream.timeline().finish(1);
            queue.collect(&Current::default(), true).unwrap();
        }
    };
    let other = threads::spawn(read(buffer.clone()));
    read(buffer)();
    other.join().unwrap();
    queue.collect(&Current::default(), true).unwrap();
    assert_eq!(contents.read(), 1);
}
