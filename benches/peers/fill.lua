-- sordino's `fill` and its four headers, for nginx. It is loaded once, as a module.
local cjson = require "cjson.safe"

local ACTIONS = { "no_ad", "pod_1", "pod_2", "pod_3" }
local PRIOR = { alpha = 1, beta = 1 }
local set_header = ngx.req.set_header

return function()
    ngx.req.read_body()
    local request = cjson.decode(ngx.req.get_body_data())
    if type(request) ~= "table" or type(request.policy_variant) ~= "string" then
        return
    end
    local given = type(request.posteriors) == "table"
    local posteriors, missing = given and request.posteriors or {}, {}
    for _, action in ipairs(request.candidates or ACTIONS) do
        if posteriors[action] == nil then
            posteriors[action] = PRIOR
            missing[#missing + 1] = action
        end
    end
    set_header("sordino-policy", request.policy_variant:sub(1, 6) == "fixed_" and "fixed" or "learned")
    set_header("sordino-posteriors", not given and "absent" or #missing > 0 and "partial" or "complete")
    set_header("sordino-treatment", #missing > 0 and "fill" or "annotate")
    if #missing > 0 then
        set_header("sordino-missing", request.candidates and "_other" or table.concat(missing, ","))
        request.posteriors = posteriors
        ngx.req.set_body_data(cjson.encode(request))
    end
end
