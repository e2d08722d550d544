//! Messages for the user. The writer has no stderr, so a thread of the program prints them.

use super::PATIENCE;
use crate::sys::context::ForkChild;
use crate::sys::lock::Lock;

static MESSAGE: Lock<Option<String>> = Lock::new(None);

/// Leaves a message for `deliver`.
pub fn say(message: &str) {
    if let Some(mut slot) = MESSAGE.lock_within(PATIENCE) {
        slot.get_or_insert_default().push_str(&format!("leakline: {message}\n"));
    }
}

pub fn deliver() {
    if let Some(message) = MESSAGE.try_lock().and_then(|mut slot| slot.take()) {
        // SAFETY: the buffer is valid for the call. The raw call is no cancellation point.
        unsafe { libc::syscall(libc::SYS_write, 2, message.as_ptr(), message.len()) };
    }
}

pub fn forget_parent(child: &ForkChild) {
    MESSAGE.abandon(child, None);
}
