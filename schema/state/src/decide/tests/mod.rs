mod access;
mod enrolment;
mod nodes;
mod services;
mod work;
