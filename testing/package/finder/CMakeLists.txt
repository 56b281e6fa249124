# Asks for the package with the arguments in REQUEST. That may be done twice.
cmake_minimum_required(VERSION 3.22)
project(finder LANGUAGES CXX)
find_package(heddle ${REQUEST} REQUIRED)
find_package(heddle REQUIRED)
