mod chain;
mod golden;
mod samples;
