mod chain;
mod golden;
mod json_schema;
mod samples;
