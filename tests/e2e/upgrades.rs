//! What one release owes to the next, and to the one before.

mod levels;
