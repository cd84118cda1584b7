//! Images and containers that a test makes.
