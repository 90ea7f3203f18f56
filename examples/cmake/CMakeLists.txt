cmake_minimum_required(VERSION 3.16)
project(wordcount CXX)

add_library(text SHARED text.cc)
add_executable(wordcount main.cc)
target_link_libraries(wordcount text)
