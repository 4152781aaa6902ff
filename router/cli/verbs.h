/* The commands of `warmpath`. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

int verb_demo(int argc, char **argv);
int verb_up(int argc, char **argv);
int verb_status(int argc, char **argv);
int verb_doctor(int argc, char **argv);
int verb_explain(int argc, char **argv);
int verb_cost(int argc, char **argv);
int verb_warm(int argc, char **argv);
