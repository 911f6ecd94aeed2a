-- Completes a policy's environment. `sources` has the configuration's Lua files, each under its
-- name and its path; `tell` and `log` take messages for the user and for the replica's log.
local slurm, sources, tell, log = ...

-- Scripts join users' text into the format, and a `%j` there must not cost anyone their job.
local function formatted(send, level)
  return function(...)
    local fits, text = pcall(string.format, ...)
    if not fits then
      local words = table.pack(...)
      for at = 1, words.n do words[at] = tostring(words[at]) end
      text = table.concat(words, " ")
    end
    send(text, level)
  end
end
slurm.user_msg = formatted(tell)
slurm.log_user = slurm.user_msg
slurm.log_error = formatted(log, "ERROR")
slurm.error = slurm.log_error
slurm.log_info = formatted(log, "INFO")
for _, name in ipairs { "verbose", "debug", "debug2", "debug3", "debug4" } do
  slurm["log_" .. name] = formatted(log, "DEBUG")
end
function slurm.log(level, text) log(tostring(text), level <= 0 and "INFO" or "DEBUG") end

-- Returning nil accepts a job, so an error code that Muster does not know must not be nil.
local function error_code(_, name)
  if type(name) == "string" and name:find("^ESLURM_") then
    return rawget(slurm, name) or slurm.ERROR
  end
end
setmetatable(slurm, { __index = error_code })
setmetatable(_G, { __index = error_code })
_G.slurm = slurm

-- The committed files come before the disk, where a replica may have older ones or none.
local loadfile_from_disk = loadfile
function loadfile(path, mode, ...)
  local source = sources[path]
  if not source then return loadfile_from_disk(path, mode, ...) end
  return load(source, "@" .. path:match("[^/]*$"), "t", ...)
end
function dofile(path) return assert(loadfile(path))() end
table.insert(package.searchers, 2, function(name)
  if sources[name .. ".lua"] then return assert(loadfile(name .. ".lua")) end
end)

-- Where distributions install modules.
package.path = package.path .. ";/usr/share/lua/5.4/?.lua;/usr/share/lua/5.4/?/init.lua"
package.cpath = package.cpath .. ";/usr/lib64/lua/5.4/?.so;/usr/lib/lua/5.4/?.so"
  .. ";/usr/lib/x86_64-linux-gnu/lua/5.4/?.so;/usr/lib/aarch64-linux-gnu/lua/5.4/?.so"

-- Some builds of Slurm have Lua 5.1.
unpack, loadstring, table.getn = table.unpack, load, rawlen

io.stdout:setvbuf("line")
