//! Calls and returns.

use gpu_sync_sys::driver::CUresult;
use smallvec::SmallVec;

use super::executor::{Executor, Step};
use super::stack::Frame;
use super::warp::{PathState, Warp};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::operation::{Call, Callee, Kind, Slot};
use crate::program::{Function, MAX_STACK_BYTES, Predicate, Register, window};

/// What a call takes of the stack even if its function has no local memory.
const RETURN_ADDRESS_BYTES: u64 = 16;
/// What the recursive calls of all of a device's threads may take together. Threads recurse side by
/// side, so endless recursion would exhaust the host's memory before it filled any one stack.
const MAX_RECURSION_BYTES: usize = 512 << 20;

/// An argument or a result.
pub(super) type Value = SmallVec<[u8; 16]>;

impl Warp {
    /// Reads the slots of the function that a lane is running.
    pub(super) fn read_slots(&mut self, lane: usize, slots: &[Slot]) -> SmallVec<[Value; 4]> {
        let frame = self.registers.row(Register::FRAME)[lane];
        let read = |slot: &Slot| match *slot {
            Slot::Frame { offset, bytes } => {
                Value::from_slice(self.stack.bytes(lane, frame + u64::from(offset), bytes))
            }
            Slot::Register(register) => {
                Value::from_slice(&self.registers.row(register)[lane].to_le_bytes())
            }
        };
        slots.iter().map(read).collect()
    }

    pub(super) fn write_slots(&mut self, lane: usize, slots: &[Slot], values: &[Value]) {
        let frame = self.registers.row(Register::FRAME)[lane];
        for (slot, value) in slots.iter().zip(values) {
            match *slot {
                Slot::Frame { offset, bytes } => {
                    let length = bytes.min(value.len() as u32);
                    self.stack
                        .bytes(lane, frame + u64::from(offset), length)
                        .copy_from_slice(&value[..length as usize]);
                }
                Slot::Register(register) => {
                    self.registers.row_mut(register)[lane] = number_in(value)
                }
            }
        }
    }

    /// Lanes that have called one function from different places run it together here, but they
    /// would not on a GPU. So each is told only of those that have made the same calls.
    pub(super) fn read_active_mask(&mut self, target: Register, lanes: Lanes) {
        let Self { stack, registers, .. } = self;
        let peers = |lane| lanes::filter(lanes, |other| stack.calls(lane).eq(stack.calls(other)));
        let is_in_call = lanes::each(lanes).any(|lane| stack.has_frames(lane));
        registers.set(target, lanes, |lane| if is_in_call { peers(lane) } else { lanes }.into());
    }

    fn save(&self, lane: usize, function: &Function) -> Box<[u64]> {
        let rows = function.rows.clone().map(|row| self.registers.row(Register(row))[lane]);
        let predicates = function
            .predicates
            .clone()
            .map(|index| self.registers.lanes(Predicate::at(index)).into());
        rows.chain(predicates).collect()
    }

    fn restore(&mut self, lane: usize, function: &Function, saved: &[u64]) {
        let mut saved = saved.iter().copied();
        for (row, value) in function.rows.clone().zip(&mut saved) {
            self.registers.row_mut(Register(row))[lane] = value;
        }
        for (index, holds) in function.predicates.clone().zip(saved) {
            self.registers.set_predicate(Predicate::at(index), 1 << lane, holds as Lanes);
        }
    }
}

/// The little-endian number in a value's first 8 bytes.
pub(super) fn number_in(value: &[u8]) -> u64 {
    value.iter().take(8).rfold(0, |high, &byte| high << 8 | u64::from(byte))
}

impl Executor<'_> {
    pub(super) fn call(&mut self, call: &Call, all: Lanes) -> Result<Step, Fault> {
        let addresses = match call.callee {
            Callee::Builtin(builtin) => return self.call_builtin(builtin, call, all),
            Callee::At(register) => *self.warp.registers.row(register),
        };
        for (address, lanes) in lanes::group_by(all, |lane| addresses[lane]) {
            let index = address.wrapping_sub(window::FUNCTIONS) as usize;
            let Some(function) = self.program.functions.get(&index) else {
                let message = format!("called {address:#x}, which is not a function");
                return Err(self.blame(lanes, Fault::new(CUresult::CUDA_ERROR_INVALID_PC, message)));
            };
            for lane in lanes::each(lanes) {
                self.enter(lane, call, index, function)
                    .map_err(|fault| self.blame(1 << lane, fault))?;
            }
            self.warp.push(function.start, lanes, PathState::Ready);
        }
        Ok(Step::Moved)
    }

    fn enter(
        &mut self,
        lane: usize,
        call: &Call,
        index: usize,
        function: &Function,
    ) -> Result<(), Fault> {
        let warp = &mut *self.warp;
        let caller_frame = warp.registers.row(Register::FRAME)[lane];
        let frame = (caller_frame + u64::from(call.frame_bytes) + RETURN_ADDRESS_BYTES)
            .next_multiple_of(function.frame_alignment.into());
        let top = frame + u64::from(function.frame_bytes);
        if top > MAX_STACK_BYTES.into() {
            let message = format!("needs more than {} KiB of stack", MAX_STACK_BYTES >> 10);
            return Err(Fault::new(CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR, message));
        }
        warp.stack.reserve(top as usize).ok_or_else(Fault::out_of_host_memory)?;

        let arguments = warp.read_slots(lane, &call.arguments);
        let is_recursive =
            warp.stack.frames(lane).iter().rev().any(|frame| frame.function == index);
        let saved = if is_recursive { warp.save(lane, function) } else { Box::default() };
        let recursion_bytes = match is_recursive {
            true => size_of::<Frame>() + size_of_val(&*saved) + (frame - caller_frame) as usize,
            false => 0,
        };
        self.machine.recursion_bytes += recursion_bytes;
        if self.machine.recursion_bytes > MAX_RECURSION_BYTES {
            let message = format!(
                "recursed too deeply: all threads' stacks together may take {} MiB",
                MAX_RECURSION_BYTES >> 20
            );
            return Err(Fault::new(CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR, message));
        }
        warp.stack.frames(lane).push(Frame {
            call: self.pc,
            function: index,
            caller_frame,
            saved,
            recursion_bytes,
        });
        warp.registers.row_mut(Register::FRAME)[lane] = frame;
        warp.write_slots(lane, &function.parameters, &arguments);
        Ok(())
    }

    /// Exits lanes that may be inside calls.
    pub(super) fn unwind_and_exit(&mut self, lanes: Lanes) -> Result<Step, Fault> {
        for lane in lanes::each(lanes) {
            for frame in std::mem::take(self.warp.stack.frames(lane)) {
                self.machine.recursion_bytes -= frame.recursion_bytes;
            }
        }
        self.exit(lanes)
    }

    pub(super) fn return_or_exit(&mut self, lanes: Lanes) -> Result<Step, Fault> {
        let warp = &mut *self.warp;
        let returning = lanes::filter(lanes, |lane| warp.stack.has_frames(lane));
        for lane in lanes::each(returning) {
            let Some(frame) = warp.stack.frames(lane).pop() else { continue };
            self.machine.recursion_bytes -= frame.recursion_bytes;
            let function = &self.program.functions[&frame.function];
            let results = warp.read_slots(lane, &function.results);
            warp.restore(lane, function, &frame.saved);
            warp.registers.row_mut(Register::FRAME)[lane] = frame.caller_frame;
            if let Kind::Call(call) = &self.program.operations[frame.call as usize].kind {
                warp.write_slots(lane, &call.results, &results);
            }
            warp.push(frame.call + 1, 1 << lane, PathState::Ready);
        }
        if returning == lanes { Ok(Step::Moved) } else { self.exit(lanes & !returning) }
    }
}
