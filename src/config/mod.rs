//! The settings file, and the reading and watching of files.

pub mod settings;
