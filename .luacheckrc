-- Each kind of Lua here has its own host, and so its own globals.
max_line_length = 110

files["lua"] = {
  std = "lua51",
  read_globals = { "ARGV", "KEYS", "bit", "cjson", "cmsgpack", "redis", "struct" },
}

-- The limiter's script is joined from the files directly in lua/. Four of them declare what it shares.
local shared = {}
for _, file in ipairs({ "lua/prelude.lua", "lua/steps.lua", "lua/validate.lua", "lua/batch.lua" }) do
  files[file] = { unused = false, ignore = { "221" } }
  for line in io.lines(file) do
    local names = line:match("^local function ([%w_]+)") or line:match("^local ([%w_, ]+)") or ""
    for name in names:gmatch("[%w_]+") do
      shared[#shared + 1] = name
    end
  end
end
files["lua/*.lua"] = { read_globals = shared }
files["lua/shortcut.lua"] = { globals = { "packed_ops", "read" } }
for _, name in ipairs({ "single_op", "two_takes", "batch" }) do
  files["lua/" .. name .. ".lua"].globals = { "read" }
end
files["lua/calls.lua"] = { globals = { "notes", "written" } }
files["lua/region"] = { read_globals = shared, globals = { "notes" } }

files["loadtest/conf/nginx-limit.lua"] = { std = "ngx_lua" }
files["loadtest/conf/wrk.lua"] = {
  std = "luajit",
  globals = { "done", "init", "request", "response", "setup", "statuses" },
  read_globals = { "wrk" },
}
files["benches/fleet/clients.lua"] = { std = "luajit", globals = { "init", "request" } }
