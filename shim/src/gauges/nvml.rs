//! The five NVML calls that the shim needs, loaded only in processes that have a CUDA context.

use std::ffi::{CStr, CString, c_char, c_void};

type Call = unsafe extern "C" fn(usize, usize, usize) -> i32;

const INSUFFICIENT_SIZE: i32 = 7;

pub struct Nvml(*mut c_void);

// SAFETY: a handle from `dlopen` may be used by any thread, and NVML is thread-safe.
unsafe impl Send for Nvml {}

#[derive(Clone, Copy)]
pub struct Device(usize);

/// `nvmlProcessInfo_v2_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Process {
    pub pid: u32,
    pub bytes: u64,
    instances: [u32; 2],
}

impl Nvml {
    pub fn load() -> Result<Nvml, String> {
        // SAFETY: the name is a C string.
        let library = unsafe { libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if library.is_null() {
            return Err("NVML (libnvidia-ml.so.1) is not installed".to_owned());
        }
        let nvml = Nvml(library);
        nvml.call(c"nvmlInit_v2", [0; 3]).map_err(|code| format!("NVML did not start: {}", nvml.describe(code)))?;
        Ok(nvml)
    }

    fn function(&self, name: &CStr) -> Option<Call> {
        // SAFETY: the library stays loaded, and each function used here takes at most three integers.
        unsafe { std::mem::transmute::<*mut c_void, Option<Call>>(libc::dlsym(self.0, name.as_ptr())) }
    }

    fn call(&self, name: &CStr, [a, b, c]: [usize; 3]) -> Result<(), i32> {
        const FUNCTION_NOT_FOUND: i32 = 13;
        // SAFETY: each caller below passes the arguments that `nvml.h` gives, with room for the answer.
        match self.function(name).map_or(FUNCTION_NOT_FOUND, |function| unsafe { function(a, b, c) }) {
            0 => Ok(()),
            code => Err(code),
        }
    }

    fn describe(&self, code: i32) -> String {
        // SAFETY: `nvmlErrorString` takes a code and returns a static C string.
        let text = self.function(c"nvmlErrorString").map(|function| unsafe {
            CStr::from_ptr(std::mem::transmute::<Call, unsafe extern "C" fn(i32) -> *const c_char>(function)(code))
        });
        text.map_or_else(|| format!("error {code}"), |text| text.to_string_lossy().into_owned())
    }

    /// By UUID, because `CUDA_VISIBLE_DEVICES` renumbers devices. Also gives NVML's own index.
    pub fn device(&self, uuid: &str) -> Result<(Device, Option<u32>), String> {
        let (name, mut handle, mut index) = (CString::new(uuid).unwrap_or_default(), 0usize, 0u32);
        self.call(c"nvmlDeviceGetHandleByUUID", [name.as_ptr() as usize, &raw mut handle as usize, 0])
            .map_err(|code| format!("NVML does not know {uuid}: {}", self.describe(code)))?;
        let indexed = self.call(c"nvmlDeviceGetIndex", [handle, &raw mut index as usize, 0]);
        Ok((Device(handle), indexed.ok().map(|()| index)))
    }

    /// Used and total bytes, without what the driver reserves for itself, as nvidia-smi shows them.
    pub fn memory(&self, device: Device) -> Option<(u64, u64)> {
        let (mut new, mut old) = ([2 << 24 | 40, 0, 0, 0, 0u64], [0u64; 3]);
        if self.call(c"nvmlDeviceGetMemoryInfo_v2", [device.0, &raw mut new as usize, 0]).is_ok() {
            return Some((new[4], new[1].saturating_sub(new[2])));
        }
        self.call(c"nvmlDeviceGetMemoryInfo", [device.0, &raw mut old as usize, 0]).ok().map(|()| (old[2], old[0]))
    }

    pub fn processes(&self, device: Device) -> Vec<Process> {
        let mut room = 64u32;
        for _ in 0..3 {
            // Twice the room, as some drivers write entries longer than the header says.
            let (mut list, mut count) = (vec![Process::default(); 2 * room as usize], room);
            let arguments = [device.0, &raw mut count as usize, list.as_mut_ptr() as usize];
            let names = [c"nvmlDeviceGetComputeRunningProcesses_v3", c"nvmlDeviceGetComputeRunningProcesses_v2"];
            match names.into_iter().find(|name| self.function(name).is_some()).map(|name| self.call(name, arguments)) {
                Some(Ok(())) => return list.into_iter().take(count as usize).collect(),
                Some(Err(INSUFFICIENT_SIZE)) => room = count.saturating_add(16).min(1 << 16),
                _ => break,
            }
        }
        Vec::new()
    }
}
