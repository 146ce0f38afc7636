#pragma once

// The parser of msgpack-cxx, without the parts that need Boost.

#define MSGPACK_NO_BOOST
#include <msgpack/null_visitor.hpp>
#include <msgpack/unpack.hpp>
