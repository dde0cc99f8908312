-- LuaJIT writes traces, patches side exits into them, throws them away and unwinds through them.
local ffi = require "ffi"
local squares = ffi.new("double[?]", 1000)
for round = 1, 12 do
  local step = load(("local x = 0; for i = 1, 20000 do x = (x * %d + i) %% 65521; "
    .. "if x %% 7 == 0 then x = x + 3 end end; return x"):format(round * 2 + 31))
  for i = 0, 999 do squares[i] = squares[i] + i * round end
  print(step(), squares[round * 80], pcall(function()
    for i = 1, 1000 do if i == 900 + round then error(i, 0) end end
  end))
  if round % 4 == 0 then jit.flush() end
end
local words = coroutine.wrap(function()
  for i = 1, 500 do coroutine.yield(("%x"):format(i * 7919):upper()) end
end)
local last
for word in words do last = word end
print(last, (jit.status()))
