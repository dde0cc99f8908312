//! Thread-local storage for weft's own code on a thread that the C library did not start.
//!
//! Guest threads come from the guest's own `clone` flags, so that thread ids, robust futexes and exit work as they do
//! natively. Such a thread needs only `errno` and Rust's thread-local variables, laid out as the x86-64 ABI says: the
//! variables below the thread pointer, and at it a control block that points to itself.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use weft_translator::host::x64::thread;

/// The part of the control block that the ABI and the compiler fix, up to the stack and pointer guards.
const HEADER_WORDS: usize = 8;
/// Room for the C library's own part, which stays zero.
const CONTROL_BLOCK: usize = 4096;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; 64]);

unsafe extern "C" {
    static mut __libc_single_threaded: c_char;
}

/// Whether no second thread has ever been started, by weft or by the C library.
pub fn is_single_threaded() -> bool {
    // SAFETY: it changes only while there is one thread.
    unsafe { __libc_single_threaded != 0 }
}

/// The initial bytes of every thread-local variable, ending at the thread pointer.
fn template() -> &'static [u8] {
    unsafe extern "C" fn add_module(module: *mut libc::dl_phdr_info, _: usize, template: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid module, and `template` is the vector below.
        unsafe {
            let (module, template) = (&*module, &mut *template.cast::<Vec<u8>>());
            let headers = std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
            if let Some(segment) = headers.iter().find(|header| header.p_type == libc::PT_TLS) {
                let depth = (thread::fs_base() - module.dlpi_tls_data as u64) as usize;
                let missing = depth.next_multiple_of(size_of::<Line>()).saturating_sub(template.len());
                template.splice(..0, std::iter::repeat_n(0, missing));
                let (start, length) = (template.len() - depth, segment.p_filesz as usize);
                let image = std::slice::from_raw_parts((module.dlpi_addr + segment.p_vaddr) as *const u8, length);
                template[start..start + length].copy_from_slice(image);
            }
        }
        0
    }

    static TEMPLATE: OnceLock<Vec<u8>> = OnceLock::new();
    TEMPLATE.get_or_init(|| {
        let mut template = Vec::new();
        // SAFETY: the first thread that is made is made by the initial one, which the C library knows and which is
        // still alone.
        unsafe {
            libc::dl_iterate_phdr(Some(add_module), (&raw mut template).cast());
            __libc_single_threaded = 0;
        }
        template
    })
}

pub struct ThreadStorage(Box<[Line]>);

impl ThreadStorage {
    pub fn new() -> Self {
        let template = template();
        let mut storage = Self(vec![Line([0; 64]); (template.len() + CONTROL_BLOCK) / size_of::<Line>()].into());
        for (line, bytes) in storage.0.iter_mut().zip(template.as_chunks().0) {
            line.0 = *bytes;
        }
        // SAFETY: this thread's own control block starts with the header.
        let mut header = unsafe { *(thread::fs_base() as *const [u64; HEADER_WORDS]) };
        (header[0], header[2]) = (storage.pointer(), storage.pointer());
        storage.0[template.len() / size_of::<Line>()].0 = bytemuck::cast(header);
        storage
    }

    /// The value for the new thread's `fs`.
    pub fn pointer(&self) -> u64 {
        self.0.as_ptr_range().end as u64 - CONTROL_BLOCK as u64
    }
}
