//! How calls are written for the Lua script, and its replies read.
