cmake_minimum_required(VERSION 3.21)
project(consumer C)

find_package(membound 0.1 REQUIRED)
add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE membound::membound)
