//! What `leakline attach` and the shim agree on.

/// The start of the file name under which the shim is loaded into a running process.
pub const INJECTED_NAME: &str = "libleakline-attached-";
/// The function that takes a request, and the array in which the shim shows the last one.
pub const ENTRY: &str = "leakline_attach";
pub const LAST_REQUEST: &str = "leakline_request";
/// A request is `NAME=value` settings, each ended by a zero, and padded with zeros to this length.
pub const REQUEST_BYTES: usize = 4096;
/// The setting that names a file. The recording lasts while that exists and somebody has it locked.
pub const LEASE: &str = "LEAKLINE_LEASE";
/// The mark that follows the census of what was alive already.
pub const MARK: &str = "attached";

pub fn setting<'a>(request: &'a [u8], name: &str) -> Option<&'a [u8]> {
    request.split(|&byte| byte == 0).find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
