//! For work that briefly needs far more memory than its process otherwise does. glibc would keep it.

/// Left alone, glibc gives each thread a heap of its own, and stops unmapping blocks as large as one that was freed.
pub fn keep_compact() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: they take no pointer, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10);
    }
}

pub fn give_back() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}
