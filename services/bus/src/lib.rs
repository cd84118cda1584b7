//! What every service shares: the log reader, checkpoints, commands, epochs and telemetry.
