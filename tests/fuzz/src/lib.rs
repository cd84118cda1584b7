//! Gives every parser bad input.
