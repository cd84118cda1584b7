mod nodes;
mod work;
