//! One call, with JSON and a run of bytes going in, and one of them coming out. `js/bridge.js` is the other side.
//!
//! So narrow a boundary needs no generated glue, and the module imports nothing.

mod calls;
mod shapes;

use std::cell::RefCell;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static OBJECTS: RefCell<calls::Objects> = RefCell::default();
}

/// Makes the buffer `len` bytes long, and gives its address.
// Safety: the module is linked with nothing else, so its exported names cannot clash.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn retide_buffer(len: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(len, 0);
        buffer.as_mut_ptr()
    })
}

/// Runs the call in the buffer's first `head` bytes on the rest. It leaves the answer there, and gives its length,
/// which is negative for an error.
// Safety: as above.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn retide_call(head: usize) -> isize {
    let input = BUFFER.take();
    let (call, data) = input.split_at(head.min(input.len()));
    let (sign, answer) = match OBJECTS.with_borrow_mut(|objects| objects.answer(call, data)) {
        Ok(answer) => (1, answer),
        Err(failure) => (-1, failure.0.to_string().into()),
    };
    let len = answer.len() as isize;
    BUFFER.set(answer);
    sign * len
}
