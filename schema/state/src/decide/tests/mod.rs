mod access;
mod enrolment;
mod nodes;
mod work;
