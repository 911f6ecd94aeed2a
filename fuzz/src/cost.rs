//! The time and memory that a thread spends. Without a sanitizer, libFuzzer only looks at memory once a second.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use nix::time::ClockId;

/// Past this an allocation fails, which aborts. The largest configuration that is allowed must fit.
pub const MEMORY_LIMIT: isize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// On a CPU, so that a busy machine does not add to it.
    pub time: Duration,
    pub peak_bytes: isize,
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Cost) {
    let clock = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock"));
    let (start, held) = (clock(), HELD.get());
    PEAK.set(held);
    let result = work();
    (result, Cost { time: clock() - start, peak_bytes: PEAK.get() - held })
}

thread_local! {
    /// Negative in a thread that frees what others allocated.
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

// SAFETY: the system's allocator does all the work, and to return null is always allowed.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let held = HELD.get().saturating_add_unsigned(layout.size());
        if held > MEMORY_LIMIT {
            return std::ptr::null_mut();
        }
        HELD.set(held);
        PEAK.set(PEAK.get().max(held));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().saturating_sub_unsigned(layout.size()));
        // SAFETY: it came from `alloc` above, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
