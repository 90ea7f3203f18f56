-- Its path through the interpreter does not depend on Lua's random seed.
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end
local sum = fib(15)
for i = 1, 200 do sum = sum + #string.format("%d %5.2f", i, i / 3) + math.abs(-i) end
print(sum, pcall(error, "thrown"))
