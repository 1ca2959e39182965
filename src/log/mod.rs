//! The error log, the access log and the slowlog.
