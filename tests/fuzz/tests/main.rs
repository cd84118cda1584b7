//! Each test runs in a process of its own, under caps on memory, processor time and stack.

mod caps;
mod limits;
mod products;
mod seeded;
