mod access;
mod enrolment;
mod levels;
mod nodes;
mod services;
mod work;
