-- The CPU time in each function itself, by host, over the OTLP requests in the current folder.
-- OTLP's indices start at 0, and ClickHouse's at 1. It joins the names of nested fields with _.
WITH
    arrayJoin(sources) AS source,
    arrayJoin(source.scopes_profiles[1]) AS profile,
    arrayJoin(profile.samples) AS sample,
    tables.stacks_locations[sample.stack + 1][1] AS innermost,
    -- The lines before the last are those of inlined functions.
    tables.locations_lines_function[innermost + 1][-1] AS code
SELECT
    arrayFirst(it -> it.key = 'host.name', source.resource_attributes).value_text AS host,
    tables.strings[tables.functions_name[code + 1] + 1] AS function,
    sum(sample.values[1]) AS nanoseconds
FROM file('*.otlp', ProtobufSingle)
WHERE tables.strings[profile.type_name + 1] = 'cpu'
GROUP BY host, function
ORDER BY nanoseconds DESC
SETTINGS format_schema = 'examples/continuous/otlp.proto:Request'
