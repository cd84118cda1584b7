//! Retires finished work and long-dead nodes.
