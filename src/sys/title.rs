//! The process title that `ps` shows.

#[cfg(target_os = "linux")]
mod imp {
    use std::ffi::{CStr, c_char};
    use std::sync::atomic::{AtomicPtr, Ordering};
    use std::sync::{Mutex, OnceLock};

    static ARGV: AtomicPtr<*mut c_char> = AtomicPtr::new(std::ptr::null_mut());
    /// The address and length of the argument and environment strings, which /proc/PID/cmdline shows.
    static AREA: OnceLock<(usize, usize)> = OnceLock::new();
    /// The addresses that the environment's strings were moved to.
    static VARIABLES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
        static mut program_invocation_name: *mut c_char;
        static mut program_invocation_short_name: *mut c_char;
    }

    /// glibc passes `main`'s arguments to initializers too.
    #[cfg(target_env = "gnu")]
    #[used]
    #[unsafe(link_section = ".init_array")]
    static REMEMBER_ARGV: extern "C" fn(i32, *mut *mut c_char) = {
        extern "C" fn remember(_: i32, argv: *mut *mut c_char) {
            ARGV.store(argv, Ordering::Relaxed);
        }
        remember
    };

    /// musl does not. But on the first stack, the environment follows the count of the arguments and their list.
    #[cfg(not(target_env = "gnu"))]
    #[used]
    #[unsafe(link_section = ".init_array")]
    static REMEMBER_ARGV: extern "C" fn() = {
        extern "C" fn remember() {
            let mut count = 0;
            // SAFETY: a list between this frame and the first argument's text is the one that the kernel laid out.
            unsafe {
                // An earlier initializer that added a variable has moved the list off the stack.
                if !((&raw const count).addr()..program_invocation_name.addr()).contains(&environ.addr()) {
                    return;
                }
                let end = environ.sub(1);
                while (*end.sub(count + 1)).addr() != count {
                    count += 1;
                }
                ARGV.store(end.sub(count), Ordering::Relaxed);
            }
        }
        remember
    };

    /// Moves every string out of the area, and leaves the pointers to them working.
    ///
    /// # Safety
    /// There must be one thread.
    unsafe fn vacate() -> (usize, usize) {
        // SAFETY: argv and environ are null-ended lists of C strings. The kernel laid the original ones out side
        // by side, followed by the null-ended list of the original environment.
        unsafe {
            let argv = ARGV.load(Ordering::Relaxed);
            let (start, mut end) = (*argv, *argv);
            let mut entry = argv;
            let move_out = |place: *mut *mut c_char| *place = libc::strdup(*place);
            move_out(&raw mut program_invocation_name);
            move_out(&raw mut program_invocation_short_name);
            let mut variables = VARIABLES.lock().expect("a panic aborts");
            for is_environment in [false, true] {
                while !(*entry).is_null() {
                    if *entry >= end && (*entry).addr() - start.addr() < 1 << 24 {
                        end = (*entry).add(CStr::from_ptr(*entry).count_bytes() + 1);
                    }
                    move_out(entry);
                    variables.extend(is_environment.then(|| (*entry).expose_provenance()));
                    entry = entry.add(1);
                }
                entry = entry.add(1);
            }
            entry = environ;
            while !entry.is_null() && !(*entry).is_null() {
                if (start..end).contains(&*entry) {
                    move_out(entry);
                    variables.push((*entry).expose_provenance());
                }
                entry = entry.add(1);
            }
            (start.expose_provenance(), end.addr() - start.addr())
        }
    }

    /// # Safety
    /// There must be one thread.
    pub unsafe fn set(title: &str) {
        if ARGV.load(Ordering::Relaxed).is_null() {
            return;
        }
        // SAFETY: the caller vouches for it.
        let &(start, length) = AREA.get_or_init(|| unsafe { vacate() });
        // SAFETY: `vacate` left nothing else pointing into the area.
        let area =
            unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut::<u8>(start), length) };
        // The kernel reads past the arguments only when their last byte is not zero.
        area.fill(b' ');
        let shown = title.len().min(length - 1);
        area[..shown].copy_from_slice(&title.as_bytes()[..shown]);
        area[shown] = 0;
    }

    /// # Safety
    /// There must be one thread.
    pub unsafe fn erase_values() {
        for address in VARIABLES.lock().expect("a panic aborts").drain(..) {
            // SAFETY: it is a C string that `vacate` has made, and nothing frees it.
            unsafe {
                let sign = libc::strchr(std::ptr::with_exposed_provenance(address), b'='.into());
                if !sign.is_null() {
                    sign.add(1).write_bytes(0, libc::strlen(sign.add(1)));
                }
            }
        }
    }
}

/// Sets the title, and wipes the starting environment from /proc/PID/environ. Panics beside a second thread.
pub fn set(title: &str) {
    super::thread::assert_alone();
    #[cfg(target_os = "linux")]
    // SAFETY: that has just been checked.
    unsafe {
        imp::set(title)
    };
    #[cfg(not(target_os = "linux"))]
    let _ = title;
}

/// Empties the values in the one copy of the starting environment that [`set`] has left.
pub(super) fn erase_first_environment() {
    super::thread::assert_alone();
    #[cfg(target_os = "linux")]
    // SAFETY: that has just been checked.
    unsafe {
        imp::erase_values()
    };
}

/// Sets the short name that `top` and `pgrep` show.
pub fn set_name(name: &str) {
    #[cfg(target_os = "linux")]
    let _ = std::ffi::CString::new(name).map(|name| nix::sys::prctl::set_name(&name));
    #[cfg(not(target_os = "linux"))]
    let _ = name;
}
