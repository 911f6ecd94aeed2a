//! A replicated log and store on openraft and RocksDB.
