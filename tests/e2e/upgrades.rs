//! What one release owes to the next, and to the one before.

mod golden;
mod levels;
mod story;
mod surface;

use crate::differential::repository;
