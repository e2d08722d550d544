//! Calls that Rust cannot write: one that leaves the caller's registers alone, and one on another stack.

/// The six integer argument registers.
pub type Arguments = [usize; 6];

/// Exports hooks that need their caller's address or their arguments untouched. Each calls
/// `$prepare(arguments, caller, $extra)`, and jumps to the function that it returns.
macro_rules! trampolines {
    ($prepare:path; $($name:ident => $extra:expr),* $(,)?) => {$(
        #[unsafe(naked)]
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        pub unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 56", ".cfi_adjust_cfa_offset 56",
                "mov [rsp], rdi", "mov [rsp+8], rsi", "mov [rsp+16], rdx", "mov [rsp+24], rcx",
                "mov [rsp+32], r8", "mov [rsp+40], r9", "mov [rsp+48], rax",
                "mov rdi, rsp", "mov rsi, [rsp+56]", "mov edx, {extra}",
                "call {prepare}",
                "mov r11, rax",
                "mov rdi, [rsp]", "mov rsi, [rsp+8]", "mov rdx, [rsp+16]", "mov rcx, [rsp+24]",
                "mov r8, [rsp+32]", "mov r9, [rsp+40]", "mov rax, [rsp+48]",
                "add rsp, 56", ".cfi_adjust_cfa_offset -56",
                "jmp r11",
                ".cfi_endproc",
                extra = const $extra, prepare = sym $prepare,
            )
        }
    )*};
}
pub(crate) use trampolines;

/// Runs `job` with its stack pointer at `top`.
///
/// # Safety
/// `top` must be the 16-aligned end of a large enough stack that nothing else uses.
pub unsafe fn on_stack(top: *mut u8, mut job: &mut dyn FnMut()) {
    extern "C" fn run(job: &mut &mut dyn FnMut()) {
        job();
    }
    // SAFETY: r12 survives the call and restores the stack; `run` cannot unwind.
    unsafe {
        std::arch::asm!("mov r12, rsp", "mov rsp, {top}", "call {run}", "mov rsp, r12",
            top = in(reg) top, run = sym run, in("rdi") &mut job, out("r12") _, clobber_abi("C"));
    }
}
