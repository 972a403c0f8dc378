//! Untyped memory that outlasts all the work that uses it.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::ptr::NonNull;

use crate::base::sync::{Arc, AtomicU64};
use crate::driver::pool::PinnedBlock;
use crate::driver::{Address, Current, Pattern, fork, trace};
use crate::error::{Error, Result};
use crate::runtime::completion::Completion;
use crate::runtime::device::{DeviceBlock, Gpu, KeepAlive, Retired};
use crate::runtime::stream::{
    Access, AccessTracker, Reservation, Stream, Submission, Work, WorkKind,
};
use crate::runtime::threads::copy_bytes;

#[derive(Debug, Default)]
enum Storage {
    #[default]
    Empty,
    Device(DeviceBlock),
    /// With its size in bytes.
    Pinned(PinnedBlock, usize),
    /// A primitive's memory: a block on the device, and perhaps a zeroed one of so many bytes on the
    /// host. Admission knows a primitive by its address, so that is not reused while it is in use.
    Primitive(DeviceBlock, Option<(PinnedBlock, usize)>),
    /// Another library's memory. With no owner, it is ours only until the call that lent it
    /// returns.
    Adopted(Address, Option<Box<dyn KeepAlive>>),
    /// No memory of its own: a use of it stands for reads of these, which the kernel of that name
    /// has claimed. See [`Allocation::bundle`].
    Bundle(&'static str, Vec<Arc<Allocation>>),
}

impl Storage {
    /// What a trace calls it, and its size if that is known.
    fn description(&self) -> (&'static str, Option<usize>) {
        match self {
            Self::Device(block) | Self::Primitive(block, _) => {
                ("device memory", Some(block.bytes()))
            }
            Self::Pinned(_, bytes) => ("pinned memory", Some(*bytes)),
            Self::Empty | Self::Adopted(..) | Self::Bundle(..) => ("adopted memory", None),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initialization {
    Zeroed,
    /// The caller writes all of it before anything reads it.
    Unset,
}

/// Memory, and the work that uses it. All work that touches it must be added to `uses`, which is
/// what keeps it from being freed too early.
#[derive(Debug)]
pub(crate) struct Allocation {
    pub(crate) gpu: Gpu,
    pub(crate) uses: AccessTracker,
    storage: Storage,
}

impl Allocation {
    fn new(gpu: Gpu, storage: Storage) -> Arc<Self> {
        Arc::new(Self { gpu, uses: AccessTracker::default(), storage })
    }

    pub(crate) fn on_device(
        stream: &Stream,
        bytes: usize,
        contents: Initialization,
    ) -> Result<Arc<Self>> {
        Self::on_device_as(stream, bytes, contents, Storage::Device)
    }

    pub(crate) fn pinned(gpu: Gpu, bytes: usize, contents: Initialization) -> Result<Arc<Self>> {
        if bytes == 0 {
            return Ok(Self::new(gpu, Storage::Empty));
        }
        Ok(Self::new(gpu, Storage::Pinned(pinned_block(gpu, bytes, contents)?, bytes)))
    }

    /// # Safety
    ///
    /// The device can use the memory for as long as `owner` exists. With none, the caller makes it
    /// outlast all the uses that are added before it returns, and no borrow of the result escapes.
    pub(crate) unsafe fn adopted(
        gpu: Gpu,
        address: Address,
        owner: Option<Box<dyn KeepAlive>>,
    ) -> Arc<Self> {
        Self::new(gpu, Storage::Adopted(address, owner))
    }

    /// One resource that stands for reads of all of `members`, so that a launch records one use
    /// instead of many. Until it is dropped, writes to them are refused in `kernel`'s name.
    pub(crate) fn bundle(
        gpu: Gpu,
        kernel: &'static str,
        members: Vec<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let reserved = members.iter().map(|member| member.reserve(Access::Read));
        let reserved = reserved.collect::<Result<Vec<_>>>()?;
        members.iter().for_each(|member| member.uses.enter_bundle(kernel));
        drop(reserved);
        // So that the bundle's readers follow the members' writers, and fail with them.
        let uses = AccessTracker::default();
        let writers = members.iter().flat_map(|member| member.uses.conflicts(Access::Read));
        writers.for_each(|writer| uses.add_writer(&writer));
        Ok(Arc::new(Self { gpu, uses, storage: Storage::Bundle(kernel, members) }))
    }

    /// Copies `bytes`, which is not empty, to new device memory, and waits for that. It uses no
    /// stream of the user's, and collects nothing, so it can be done while any of them is being
    /// captured.
    pub(crate) fn upload_sync(gpu: Gpu, bytes: &[u8]) -> Result<Arc<Self>> {
        let current = gpu.enter()?;
        let stream = gpu.utility_stream();
        let staging = gpu.pinned_pool().take(&current, bytes.len())?;
        let block = DeviceBlock::new(gpu, &current, bytes.len(), stream)?;
        // SAFETY: both blocks are new, and hold `bytes.len()` bytes. They are kept until the copy
        // has ended, or leaked if that is not known.
        unsafe {
            staging.start().as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            current.copy(staging.address(), block.address(), bytes.len(), stream)?;
        }
        match current.synchronize(stream) {
            Ok(()) => Ok(Self::new(gpu, Storage::Device(block))),
            Err(error) => {
                mem::forget((staging, block));
                Err(error)
            }
        }
    }

    /// Fails unless it can be kept for later work on `gpu`, with no borrow.
    pub(crate) fn check_retainable(&self, gpu: Gpu) -> Result<()> {
        if let Storage::Adopted(_, None) = self.storage {
            let reason = "it is lent only for this call, so no graph, job, service, bound plan, \
                          pointer table or tensor map can keep it. Use `Stream::adopt_cudarc`";
            return Err(Error::Invalid { what: "use of cudarc's slice", reason: reason.into() });
        }
        gpu.check_owns("memory", self.gpu)
    }

    /// Zeroed memory on the device, and on the host too unless `host_bytes` is 0.
    pub(crate) fn with_host_part(
        stream: &Stream,
        bytes: usize,
        host_bytes: usize,
    ) -> Result<Arc<Self>> {
        let host = match host_bytes {
            0 => None,
            _ => {
                Some((pinned_block(stream.gpu(), host_bytes, Initialization::Zeroed)?, host_bytes))
            }
        };
        let store = |block| Storage::Primitive(block, host);
        Self::on_device_as(stream, bytes, Initialization::Zeroed, store)
    }

    fn on_device_as(
        stream: &Stream,
        bytes: usize,
        contents: Initialization,
        store: impl FnOnce(DeviceBlock) -> Storage,
    ) -> Result<Arc<Self>> {
        let gpu = stream.gpu();
        if bytes == 0 {
            return Ok(Self::new(gpu, Storage::Empty));
        }
        // Entered once, since each entry from outside the context takes two more driver calls.
        let current = gpu.enter()?;
        let (mut submission, block) = stream.allocate_block(&current, bytes)?;
        let uses = AccessTracker::written_by(&mut submission);
        let allocation = Arc::new(Self { gpu, uses, storage: store(block) });
        let zeroed_bytes = if contents == Initialization::Zeroed { bytes } else { 0 };
        allocation.zero_in(submission, zeroed_bytes).map(|_| allocation)
    }

    /// See [`AccessTracker::reserve`].
    pub(super) fn reserve(&self, access: Access) -> Result<Reservation<'_>> {
        self.uses.reserve(self.gpu, access)
    }

    /// Queues a write of zeroes to the first `bytes`. The allocation has that many on the device.
    pub(crate) fn zero(&self, stream: &Stream, bytes: usize) -> Result<Completion> {
        let uses = [(&self.uses, Access::Write)];
        self.zero_in(stream.accept(Work::new(WorkKind::Transfer, uses))?, bytes)
    }

    /// The submission's work has been added to the uses, as a write.
    fn zero_in(&self, submission: Submission<'_>, bytes: usize) -> Result<Completion> {
        let address = self.address();
        let zero = move |submission: &mut Submission<'_>| match bytes {
            0 => Ok(()),
            // SAFETY: callers stay within the allocation, which its use keeps.
            _ => unsafe {
                submission.enter()?.fill(address, bytes, Pattern::Byte(0), submission.stream())
            },
        };
        submission.enqueue(zero).map(Completion::from)
    }

    /// Its part in host memory, and the bytes in that.
    #[inline]
    fn on_host(&self) -> Option<(&PinnedBlock, usize)> {
        match &self.storage {
            Storage::Pinned(host, bytes) | Storage::Primitive(_, Some((host, bytes))) => {
                Some((host, *bytes))
            }
            _ => None,
        }
    }

    /// 0 if it has no part in host memory.
    #[inline]
    pub(crate) fn host_address(&self) -> Address {
        self.on_host().map_or(0, |(host, _)| host.address())
    }

    /// A pointer into its host memory, or just past the end.
    #[inline]
    pub(crate) fn host_at(&self, offset: usize) -> NonNull<u8> {
        match self.on_host() {
            // SAFETY: the offset is within the block.
            Some((host, bytes)) if offset <= bytes => unsafe { host.start().add(offset) },
            _ => unreachable!("callers stay within the host's part"),
        }
    }

    /// Zeroed words of its host memory that both sides use only atomically.
    #[inline]
    pub(crate) fn host_words(&self, words: Range<usize>) -> &[AtomicU64] {
        let end = self.host_at(8 * words.end).cast::<AtomicU64>();
        // SAFETY: `host_at` has checked that the end is within the block, which is aligned, and there
        // are no more words than come before that. Only primitives call this, and their memory starts
        // zeroed.
        unsafe { std::slice::from_raw_parts(end.sub(words.len()).as_ptr(), words.len()) }
    }

    /// One of the [`host_words`](Self::host_words), by its offset in bytes.
    #[inline]
    pub(crate) fn host_word(&self, offset: usize) -> &AtomicU64 {
        &self.host_words(offset / 8..offset / 8 + 1)[0]
    }

    #[inline]
    pub(crate) fn address(&self) -> Address {
        match &self.storage {
            Storage::Empty | Storage::Bundle(..) => 0,
            Storage::Adopted(address, _) => *address,
            Storage::Device(block) | Storage::Primitive(block, _) => block.address(),
            Storage::Pinned(block, _) => block.address(),
        }
    }

    /// `offset + bytes` is within the allocation.
    #[inline]
    pub(crate) fn region(self: &Arc<Self>, offset: usize, bytes: usize) -> Region<'_> {
        Region { allocation: self, offset, bytes }
    }
}

/// Lists each allocation once, as written if any of its uses writes it.
pub(crate) fn merge_uses<'a>(
    uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)>,
) -> Vec<(Arc<Allocation>, Access)> {
    let mut merged = BTreeMap::new();
    for (memory, access) in uses {
        let (_, known) = merged.entry(Arc::as_ptr(memory)).or_insert((Arc::clone(memory), access));
        if access == Access::Write {
            *known = access;
        }
    }
    merged.into_values().collect()
}

fn pinned_block(gpu: Gpu, bytes: usize, contents: Initialization) -> Result<PinnedBlock> {
    gpu.allocating(|| match contents {
        Initialization::Zeroed => gpu.pinned_pool().take_zeroed(&gpu.enter()?, bytes),
        Initialization::Unset => gpu.pinned_pool().take(&gpu.enter()?, bytes),
    })
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let storage = mem::take(&mut self.storage);
        let mut uses = mem::take(&mut self.uses);
        match storage {
            storage if fork::is_child() => mem::forget(storage),
            Storage::Bundle(kernel, members) => {
                members.iter().for_each(|member| member.uses.leave_bundle(kernel, &mut uses))
            }
            Storage::Empty | Storage::Adopted(_, None) => {}
            storage => {
                let (what, bytes) = storage.description();
                trace::free_deferred(what, bytes);
                let mut dropped = Dropped { storage, uses };
                if !dropped.become_spare() {
                    self.gpu.retire(dropped);
                }
            }
        }
    }
}

/// A dropped allocation, which is kept until the work that uses it has ended.
#[derive(Debug)]
struct Dropped {
    storage: Storage,
    uses: AccessTracker,
}

impl Dropped {
    /// Gives device memory to the only stream that may still be using it, if there is one.
    fn become_spare(&mut self) -> bool {
        let (Storage::Device(_), Some((timeline, last_use))) =
            (&self.storage, self.uses.last_user())
        else {
            return false;
        };
        if let Storage::Device(block) = mem::take(&mut self.storage) {
            trace::released("device memory", Some(block.bytes()));
            // SAFETY: `last_user` has found that every use that has not ended is on that stream.
            unsafe { timeline.add_spare(block, last_use) };
        }
        true
    }
}

impl Retired for Dropped {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        let have_ended = self.uses.have_ended(current)?;
        if have_ended {
            let (what, bytes) = self.storage.description();
            trace::released(what, bytes);
        }
        Ok(have_ended || self.become_spare())
    }
}

/// Bytes within an allocation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region<'a> {
    pub(crate) allocation: &'a Arc<Allocation>,
    offset: usize,
    pub(crate) bytes: usize,
}

impl Region<'_> {
    #[inline]
    pub(crate) fn address(self) -> Address {
        self.allocation.address() + self.offset as Address
    }

    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "callers check ranges");
        Self { offset: self.offset + offset, bytes, ..self }
    }

    /// Fails if the two overlap, as buffers of one variable, or of memory that was adopted twice,
    /// can.
    pub(crate) fn check_apart(self, other: Self) -> Result<()> {
        let ends_after_start =
            |first: Self, second: Self| first.address() + first.bytes as Address > second.address();
        if ends_after_start(self, other) && ends_after_start(other, self) {
            let reason = "its source and its target overlap".into();
            return Err(Error::Invalid { what: "copy", reason });
        }
        Ok(())
    }

    /// Where the host finds it, if it is pinned.
    pub(crate) fn host_start(self) -> Option<NonNull<u8>> {
        let Storage::Pinned(block, _) = &self.allocation.storage else { return None };
        // SAFETY: a region lies within its allocation.
        Some(unsafe { block.start().add(self.offset) })
    }

    /// # Safety
    ///
    /// It is pinned or empty, and initialised. Nothing is writing to it.
    pub(crate) unsafe fn read_on_host(self, target: &mut [u8]) {
        assert_eq!(target.len(), self.bytes, "callers check lengths");
        if let Some(start) = self.host_start() {
            // SAFETY: the lengths are equal, and no reference covers a buffer's or a staging
            // block's memory.
            unsafe { copy_bytes(start.as_ptr(), target.as_mut_ptr(), self.bytes) };
        }
    }

    /// # Safety
    ///
    /// It is pinned or empty. Nothing else is using it.
    pub(crate) unsafe fn write_on_host(self, source: &[u8]) {
        assert_eq!(source.len(), self.bytes, "callers check lengths");
        if let Some(start) = self.host_start() {
            // SAFETY: the lengths are equal, and no reference covers a buffer's or a staging
            // block's memory.
            unsafe { copy_bytes(source.as_ptr(), start.as_ptr(), self.bytes) };
        }
    }
}
