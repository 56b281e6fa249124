# Asks for the package with the arguments in REQUEST. That needs no compiler, and may be done twice.
cmake_minimum_required(VERSION 3.22)
project(finder LANGUAGES NONE)
find_package(heddle ${REQUEST} REQUIRED)
find_package(heddle REQUIRED)
