-- Each kind of Lua here has its own host, and so its own globals.
max_line_length = 110

files["lua"] = {
  std = "lua51",
  read_globals = { "ARGV", "KEYS", "bit", "cjson", "cmsgpack", "redis", "struct" },
}
files["loadtest/conf/nginx-limit.lua"] = { std = "ngx_lua" }
files["loadtest/conf/wrk.lua"] = {
  std = "luajit",
  globals = { "done", "init", "request", "response", "setup", "statuses" },
  read_globals = { "wrk" },
}
files["benches/fleet/clients.lua"] = { std = "luajit", globals = { "init", "request" } }
