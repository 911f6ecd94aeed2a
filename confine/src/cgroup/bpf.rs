//! Denies devices under cgroup v2, where that takes a BPF program. The numbers are those of `linux/bpf.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::libc;

use crate::devices::Special;
use crate::kernel_files::explain;

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_TYPE_CGROUP_DEVICE: u32 = 6;
/// Programs below run as well as this one, not instead of it, and all must allow an access.
const ALLOW_MULTI: u32 = 2;
const DEVICE_BLOCK: i32 = 1;
const DEVICE_CHARACTER: i32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

fn instruction(code: u8, target: u8, source: u8, offset: i16, constant: i32) -> Instruction {
    // Two bit fields, which C lays out by the byte order.
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    Instruction { code, registers, offset, constant }
}

/// The program is given three words: the access above the kind of device, the major number and the minor number.
/// It returns 1 to allow the access.
fn program(denied: &[Special]) -> Vec<Instruction> {
    let [result, context, kind, major, minor] = [0, 1, 2, 3, 4];
    let answer = |allowed| [instruction(SET, result, 0, 0, allowed), instruction(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(LOAD_WORD, kind, context, 0, 0),
        instruction(AND, kind, 0, 0, 0xffff),
        instruction(LOAD_WORD, major, context, 4, 0),
        instruction(LOAD_WORD, minor, context, 8, 0),
    ];
    for device in denied {
        program.extend([
            instruction(JUMP_UNLESS_EQUAL, kind, 0, 4, if device.is_block { DEVICE_BLOCK } else { DEVICE_CHARACTER }),
            instruction(JUMP_UNLESS_EQUAL, major, 0, 3, device.major as i32),
            instruction(JUMP_UNLESS_EQUAL, minor, 0, 2, device.minor as i32),
        ]);
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}

/// The leading fields of `bpf_attr` for each command. The kernel takes the rest as zero.
#[repr(C)]
struct Load {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct Attach {
    cgroup: u32,
    program: u32,
    attach_type: u32,
    flags: u32,
}

/// The program lasts as long as the cgroup.
pub fn deny(dir: &Path, denied: &[Special]) -> io::Result<()> {
    load_and_attach(dir, &program(denied)).map_err(|error| explain(error, "attach a BPF device program to", dir))
}

fn load_and_attach(dir: &Path, instructions: &[Instruction]) -> io::Result<()> {
    let load = Load {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"MIT OR Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: `load` points at live data of the stated length. The result is a new descriptor that nothing else owns.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let cgroup = File::open(dir)?;
    let attach = Attach {
        cgroup: cgroup.as_raw_fd() as u32,
        program: program.as_raw_fd() as u32,
        attach_type: ATTACH_TYPE_CGROUP_DEVICE,
        flags: ALLOW_MULTI,
    };
    // SAFETY: `attach` is this command's structure, and holds no pointer.
    unsafe { bpf(PROG_ATTACH, &attach) }.map(drop)
}

/// # Safety
///
/// `attributes` must be the structure that `command` takes, and any pointers in it valid.
unsafe fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    loop {
        // SAFETY: the kernel reads no more than the size given, and the caller answers for the contents.
        let result = unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) };
        match io::Error::last_os_error() {
            _ if result >= 0 => return Ok(result as i32),
            // The verifier gives up when a signal arrives.
            error if error.kind() == io::ErrorKind::WouldBlock => {}
            error => return Err(error),
        }
    }
}
