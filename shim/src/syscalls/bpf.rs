//! Assembles classic BPF for seccomp.
//!
//! `seccompiler` cannot give the notify action, and `libseccomp` is a C library. A block of
//! instructions jumps only within itself or to its own end, so blocks can be joined in any order.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{c_long, seccomp_data, sock_filter};

/// An instruction whose fields have yet to be checked against their widths.
#[derive(Clone, Copy)]
pub(super) struct Instruction {
    code: u32,
    operand: i64,
    skip_if_so: usize,
    skip_if_not: usize,
}

pub(super) type Block = Vec<Instruction>;

pub(super) const ARCHITECTURE: Instruction = load(offset_of!(seccomp_data, arch));
pub(super) const CALL_NUMBER: Instruction = load(offset_of!(seccomp_data, nr));
pub(super) const ALLOW: Instruction = give(libc::SECCOMP_RET_ALLOW);

/// Fails if an operand or a jump does not fit its field, or if a path runs off the program's end.
pub(super) fn assemble(program: &[Instruction]) -> io::Result<Vec<sock_filter>> {
    let encode = |(index, it): (usize, &Instruction)| {
        let furthest = index + 1 + it.skip_if_so.max(it.skip_if_not);
        (it.code == BPF_RET || furthest < program.len()).then_some(sock_filter {
            code: it.code.try_into().ok()?,
            jt: it.skip_if_so.try_into().ok()?,
            jf: it.skip_if_not.try_into().ok()?,
            k: it.operand.try_into().ok()?,
        })
    };
    let encoded: Option<_> = program.iter().enumerate().map(encode).collect();
    encoded.ok_or_else(|| io::Error::other("a jump or an operand is out of range"))
}

/// Runs the block that goes with the loaded number, and allows a number that has none.
///
/// It is a binary search, because installing a filter makes the kernel run it for every call number.
pub(super) fn switch(mut cases: Vec<(c_long, Block)>) -> Block {
    if cases.len() <= 2 {
        let tests = cases.iter().flat_map(|(number, block)| if_any(&[*number], block));
        return tests.chain([ALLOW]).collect();
    }
    cases.sort_by_key(|(number, _)| *number);
    let upper = cases.split_off(cases.len() / 2);
    let lower = switch(cases);
    [vec![jump(BPF_JGE, upper[0].0, lower.len(), 0)], lower, switch(upper)].concat()
}

/// Runs `block` if the loaded word is one of `values`.
pub(super) fn if_any(values: &[c_long], block: &[Instruction]) -> Block {
    let tests = values.iter().enumerate().map(|(index, &value)| {
        let later_tests = values.len() - 1 - index;
        jump(BPF_JEQ, value, later_tests, if later_tests == 0 { block.len() } else { 0 })
    });
    tests.chain(block.iter().copied().filter(|_| !values.is_empty())).collect()
}

/// Runs `then` if `test`, such as `BPF_JSET`, holds between the loaded word and `operand`.
pub(super) fn when(test: u32, operand: u32, then: Instruction) -> Block {
    vec![jump(test, operand.into(), 0, 1), then]
}

/// Runs `then` unless the loaded word is `value`.
pub(super) fn unless(value: u32, then: Instruction) -> Block {
    vec![jump(BPF_JEQ, value.into(), 1, 0), then]
}

/// Loads the low half of an argument. Both supported architectures are little-endian.
pub(super) const fn argument(index: usize) -> Instruction {
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

pub(super) const fn high_half_of_argument(index: usize) -> Instruction {
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>() + size_of::<u32>())
}

pub(super) const fn give(action: u32) -> Instruction {
    Instruction { code: BPF_RET, operand: action as i64, skip_if_so: 0, skip_if_not: 0 }
}

pub(super) const fn fail(errno: i32) -> Instruction {
    give(libc::SECCOMP_RET_ERRNO | errno.unsigned_abs())
}

const fn load(offset: usize) -> Instruction {
    let code = BPF_LD | BPF_W | BPF_ABS;
    Instruction { code, operand: offset as i64, skip_if_so: 0, skip_if_not: 0 }
}

const fn jump(test: u32, operand: i64, skip_if_so: usize, skip_if_not: usize) -> Instruction {
    Instruction { code: BPF_JMP | test, operand, skip_if_so, skip_if_not }
}
