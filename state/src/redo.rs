//! Work that the first release logged, and that must be done again as it was done then.
//!
//! After a crash a group applies its log again, and a source reads its unacknowledged cuts again. Their consumers may
//! have some of the parcels that this gave, and drop repeats by number. So each record must go the way that it went
//! before, even where today's rules would send it another, or it would be lost or repeated. The migration from format 1
//! marks such entries and cuts, and the few rules that have changed ask [`is_format_1`].
//!
//! It is a property of the thread, since a rule such as a decimal's overflow is reached through users' own closures.

use std::cell::Cell;

thread_local! {
    static IS_FORMAT_1: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is redoing an entry or a cut that format 1 logged. Ask only once the rules are about to differ.
#[inline]
pub fn is_format_1() -> bool {
    IS_FORMAT_1.get()
}

/// Runs `work`, during which [`is_format_1`] gives `is_format_1`.
pub fn scope<T>(is_format_1: bool, work: impl FnOnce() -> T) -> T {
    struct ScopeGuard(bool);

    impl Drop for ScopeGuard {
        fn drop(&mut self) {
            IS_FORMAT_1.set(self.0);
        }
    }

    let _restore = ScopeGuard(IS_FORMAT_1.replace(is_format_1));
    work()
}
