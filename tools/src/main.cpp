#include "commands.hpp"

int main(int argc, char** argv) { return heddle::tools::run_command_line(argc, argv); }
