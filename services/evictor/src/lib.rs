//! Keeps a node healthy: measures, has its agent clean up, measures again, and evicts only if it must.
